"""The cases written from public bug reports, and what each gives on each torch.

`reported/expected.csv` has the answers for `cases/reported`, and for the few programs beside it,
which are in no suite. To check other versions too, list their Pythons in
$GRADHARNESS_TEST_PYTHONS, separated like $PATH.
"""

import ast
import csv
import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from gradharness.collect.cases import collect
from gradharness.core.case import curated_folder
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.execute.engine import Engine

FOLDER = Path(__file__).parent / "reported"
PAGE = Path(__file__).parent.parent / "docs" / "reported.md"
PYTHONS = [sys.executable, *filter(None, os.getenv("GRADHARNESS_TEST_PYTHONS", "").split(":"))]
REPORT = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+/(issues|pull)/\d+")

SUITE = {case.id.rpartition("/")[2]: case for case in collect([], "reported").cases}
CASES = {case.id: case for case in collect([FOLDER, curated_folder()], None).cases} | SUITE

ROWS = list(csv.DictReader((FOLDER / "expected.csv").read_text().splitlines()))
SUITE_ROWS = [row for row in ROWS if row["case"] in SUITE]
CURATED_ROWS = [
    dict(zip(("case", "runner", "aspect", "2.6", "2.8", "2.13"), row, strict=True))
    for row in [
        ("decorator_hides_grad_mode", "thunder", "observed_flag", "", "differs", "differs"),
        (
            "compiled_under_inference_mode",
            "aot_eager",
            "requires_grad",
            "differs",
            "agree",
            "agree",
        ),
        ("block_exported_twice", "reexport", "graph", "differs", "differs", "agree"),
    ]
]
# Every runner costs a warm-up, so the rows that are not `slow` share one.
SAMPLE = {
    "gradient_between_outputs",
    "inputs_overlap_on_second_call",
    "leaf_update_in_no_grad",
    "memory_budget_redraws_mask",
    "unpack_hook_waits_for_backward",
    "unused_head_gets_zeros",
    "vmap_over_backward",
}


def report_of(case):
    return ast.get_docstring(ast.parse(case.source)).splitlines()[-1]


def test_every_case_names_a_report_of_its_own():
    reports = {name: report_of(case) for name, case in SUITE.items()}
    assert [name for name, report in reports.items() if not REPORT.fullmatch(report)] == []
    assert len(set(reports.values())) == len(SUITE) >= 60


def test_every_case_has_one_row_with_its_report():
    named = [(name, report_of(case)) for name, case in SUITE.items()]
    assert sorted((row["case"], row["report"]) for row in SUITE_ROWS) == sorted(named)


def test_every_row_can_be_checked():
    assert SAMPLE.issubset(SUITE)
    for row in ROWS:
        answers = {answer for column, answer in row.items() if column[0].isdigit() and answer}
        assert row["case"] in CASES, row
        assert answers, row
        assert answers <= {"agree", "differs", "not_compiled"}, row
        assert bool(row["aspect"]) == ("differs" in answers), row


def test_the_page_has_the_counts_of_the_rows():
    counts = Counter((row["2.13"] == "differs", row["2.16"] == "differs") for row in SUITE_ROWS)
    stated = re.findall(r"^\| (live|absent) \| (live|absent) \| (\d+) \|$", PAGE.read_text(), re.M)
    assert {(old == "live", new == "live"): int(n) for old, new, n in stated} == counts


@pytest.fixture(scope="module", params=PYTHONS, ids=range(len(PYTHONS)))
def environment(request):
    with Engine(Resources(jobs=1, timeout=300, memory=8)) as engine:
        engine.add_environments([request.param])
        yield engine, *engine.environments


def in_its_tier(row):
    marks = [] if row["case"] in SAMPLE else [pytest.mark.slow]
    return pytest.param(row, id=f"{row['case']}-{row['runner']}", marks=marks)


@pytest.mark.integration
@pytest.mark.parametrize("row", [in_its_tier(row) for row in ROWS + CURATED_ROWS])
def test_a_reported_program_gives_what_was_measured(environment, row):
    engine, env = environment
    expected = row.get(env.removeprefix("torch-"))
    if not expected:
        pytest.skip(f"not measured on {env}")
    outcome = engine.evaluate(CASES[row["case"]], Target(row["runner"], "cpu", env))
    if expected == "differs":
        assert row["aspect"] in {mismatch.aspect for mismatch in outcome.mismatches}, outcome.detail
    else:
        assert outcome.status == expected, outcome.detail


@pytest.mark.integration
@pytest.mark.slow
def test_eager_agrees_with_itself_on_every_case(environment):
    engine, env = environment
    target = Target("eager", "cpu", env)
    outcomes = {name: engine.evaluate(case, target) for name, case in SUITE.items()}
    # One returns zeros and the other a histogram's counts, in which no small fault could show.
    blind = ("view_taken_before_data_assigned", "out_argument_resized")
    others = {name: o.status for name, o in outcomes.items() if o.status != "agree"}
    assert others == dict.fromkeys(blind, "inconclusive")
