"""Programs written from public bug reports, with what each gives on each torch.

To check other versions too, list their Pythons in $GRADHARNESS_TEST_PYTHONS, separated like $PATH.
"""

import csv
import os
import sys
from pathlib import Path

import pytest

from gradharness.collect.cases import collect
from gradharness.core.case import curated_folder
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.execute.engine import Engine

pytestmark = pytest.mark.integration

FOLDER = Path(__file__).parent / "reported"
PYTHONS = [sys.executable, *filter(None, os.getenv("GRADHARNESS_TEST_PYTHONS", "").split(":"))]
ROWS = list(csv.DictReader((FOLDER / "expected.csv").read_text().splitlines()))
ROWS += [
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


@pytest.fixture(scope="module", params=PYTHONS, ids=range(len(PYTHONS)))
def environment(request):
    with Engine(Resources(jobs=1, timeout=300, memory=8)) as engine:
        engine.add_environments([request.param])
        yield engine, *engine.environments


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['case']}-{row['runner']}")
def test_a_reported_program_gives_what_was_measured(environment, row):
    engine, env = environment
    expected = row.get(env.removeprefix("torch-"))
    if not expected:
        pytest.skip(f"not measured on {env}")
    cases = {case.id: case for case in collect([FOLDER, curated_folder()], None, None, 0).cases}
    outcome = engine.evaluate(cases[row["case"]], Target(row["runner"], "cpu", env))
    if expected == "agree":
        assert outcome.status == "agree", outcome.detail
    else:
        assert row["aspect"] in {mismatch.aspect for mismatch in outcome.mismatches}, outcome.detail
