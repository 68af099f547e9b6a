"""A small run against a larger baseline, and what runs on several versions say of a fault."""

from pathlib import Path

import pytest

from gradharness.core.finding import State
from gradharness.core.result import CallResult, Mismatch, Outcome, Status
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, Program
from gradharness.report import overview
from gradharness.report.verdict import judge
from gradharness.store import baseline, folder, journal
from gradharness.store.merge import merge
from gradharness.store.presence import presence

CALLS = (CallResult(0, "grad", False, False, True),)
WRONG = Mismatch(0, "grad", "value", "wrong", "output", "1", "2")
OTHER = Mismatch(0, "grad", "is_inference", "gained", "output", "False", "True")
OUTCOMES = {
    "bad": Outcome(Status.MISMATCH, "", CALLS, (WRONG,)),
    "otherwise": Outcome(Status.MISMATCH, "", CALLS, (OTHER,)),
    "clean": Outcome(Status.AGREE, "", CALLS),
    "declined": Outcome(Status.UNSUPPORTED, "declined"),
}
FAULTY, FINE = (to_case(Program((step,), calls=("grad",))) for step in (SIN, MUL))


@pytest.fixture
def run_of(made_up_run):
    """`gives` is what a program with `sin` gives on aot_eager, and on dynamo below it."""

    def run(cases, gives, accepted=None, torch="2.13.0", **asked):
        def outcome(case, runner, fresh):
            return OUTCOMES[gives if "sin" in case.id else "clean"]

        where = {"env": torch, "torch": torch, "asked": asked}
        return made_up_run(cases, ["aot_eager"], outcome, accepted, **where)

    return run


def merged(*runs):
    return merge([(Path(), run) for run in runs])


@pytest.mark.parametrize(
    ("gives", "states", "reproduced", "unmet"),
    [
        ("bad", [], [WRONG], []),
        ("otherwise", [], [], ["mismatch"]),
        ("declined", [], [], ["unsupported"]),
        ("clean", [State.FIXED], [], []),
    ],
)
def test_the_witness_decides_what_no_case_met(run_of, gives, states, reproduced, unmet):
    run = run_of([FINE], gives, baseline.from_run(run_of([FAULTY], "bad")))
    assert [finding.state for finding in run.findings] == states
    assert [finding.mismatch for finding in run.reproduced] == reproduced
    assert [status for *_, status in run.review.unmet] == unmet
    assert any("still reproduce 1 " in note for note in overview.warnings(run)) == bool(reproduced)
    assert judge(run).exit_status == 0


@pytest.mark.parametrize("asked", [{"suite": "smoke"}, {"shard": (1, 2)}])
def test_a_quick_run_seeks_only_what_its_own_cases_showed(run_of, asked):
    accepted = baseline.from_run(run_of([FAULTY], "bad"))
    assert not run_of([FINE], "clean", accepted, **asked).findings
    assert [f.state for f in run_of([FAULTY], "clean", accepted, **asked).findings] == [State.FIXED]


def test_it_is_stored_and_merged_until_a_case_meets_it(run_of, tmp_path):
    accepted = baseline.from_run(run_of([FAULTY], "bad"))
    small = run_of([FINE], "bad", accepted)
    with folder.open_run(tmp_path, small.header) as written:
        written.add(small.review)
    assert journal.read(tmp_path).reproduced == merged(small).reproduced == small.reproduced != []
    assert merged(small, run_of([FAULTY], "bad", accepted)).reproduced == []


def test_a_version_whose_witness_shows_the_fault_has_it(run_of):
    newer = run_of([FINE], "bad", baseline.from_run(run_of([FAULTY], "bad")))
    run = merged(run_of([FAULTY], "bad", torch="2.8.0"), newer)
    assert presence(run, run.findings).summary == "already in 2.8.0, still in 2.13.0"


@pytest.mark.parametrize(
    ("gives", "summary"),
    [
        ("clean bad bad", "first bad in 2.8.0, still in 2.13.0"),
        ("clean bad clean", "first bad in 2.8.0, first fixed in 2.13.0"),
        ("clean clean bad", "first bad in 2.13.0"),
        ("bad bad clean", "already in 2.6.0, first fixed in 2.13.0"),
        ("bad clean bad", "already in 2.6.0, still in 2.13.0"),
        ("declined bad declined", "already in 2.8.0, not tested in 2.6.0 or 2.13.0"),
    ],
)
def test_first_bad_needs_an_older_version_that_is_clean(run_of, gives, summary):
    versions = zip(("2.6.0", "2.8.0", "2.13.0"), gives.split(), strict=True)
    run = merged(*(run_of([FAULTY], each, torch=torch) for torch, each in versions))
    assert presence(run, run.findings).summary == summary
