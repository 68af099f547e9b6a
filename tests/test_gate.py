"""A result that is worse than the baseline's fails the run, whatever its finding."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gradharness.core.finding import Known, Label, Member, State
from gradharness.core.result import LACKS_HARDWARE, CallResult, Mismatch, Outcome, Status
from gradharness.grammar.naming import program_of
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, Program, Step
from gradharness.report.verdict import judge
from gradharness.report.write import write_reports
from gradharness.store import baseline, journal
from gradharness.triage import review
from gradharness.worker.compare.distance import distance

STORED = Path(__file__).parent / "stored" / "format3"
CALLS = (CallResult(0, "grad", False, False, True),)
WRONG = Mismatch(0, "grad", "gradient", "wrong", "bias", "1", "2", error=0.01)
SINE, PRODUCT, BOTH = (
    to_case(Program(body, calls=("grad",))) for body in ((SIN,), (MUL,), (SIN, MUL))
)
WORSE = {
    "symptom": {"kind": "missing"},
    "call": {"call": 7},
    "tensor": {"where": "another"},
    "not finite": {"not_finite": 1},
    "error": {"error": 0.0401},
}


def giving(*found, where="sin", calls=CALLS):
    def outcome(case, runner, fresh):
        shown = found * (where in case.id)
        return Outcome(Status.MISMATCH if shown else Status.AGREE, "", calls, shown)

    return outcome


def verdict(run):
    return sorted(finding.state for finding in run.findings), judge(run).exit_status


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.data(), st.sampled_from(sorted(WORSE)))
def test_any_result_made_worse_fails_whatever_its_grouping_and_label(data, how):
    run = journal.read(STORED)
    for key, result in run.results.items():
        sized = tuple(replace(m, error=0.01) for m in result.outcome.mismatches)
        run.results[key] = replace(result, outcome=replace(result.outcome, mismatches=sized))
    expected = review.Expectations(baseline.from_run(run), [])
    run.findings = [
        replace(f, state=State.ACCEPTED, known=Known("it", data.draw(st.sampled_from(Label))))
        for f in run.findings
    ]
    run.findings = review.gated(run, run.findings, expected)
    assert judge(run).exit_status == 0

    result = run.results[key := data.draw(st.sampled_from(sorted(run.results)))]
    found = result.outcome.mismatches
    worse = replace(data.draw(st.sampled_from(found or [WRONG])), **WORSE[how])
    outcome = replace(result.outcome, status=Status.MISMATCH, mismatches=(*found, worse))
    run.results[key] = replace(result, outcome=outcome)
    under = data.draw(st.sampled_from(range(len(run.findings))))
    members = (*run.findings[under].members, Member(result.case, result.target.runner, len(found)))
    run.findings[under] = replace(run.findings[under], members=members)
    run.findings = review.gated(run, run.findings, expected)
    assert (run.findings[under].state, judge(run).exit_status) == (State.REGRESSION, 1)


@pytest.mark.parametrize("how", ["tensor", "not finite", "error"])
def test_the_same_id_does_not_accept_more_harm(made_up_run, accept, how):
    before = made_up_run([SINE], ["export"], giving(WRONG))
    run = made_up_run([SINE], ["export"], giving(replace(WRONG, **WORSE[how])), accept(before))
    assert [f.id for f in run.findings] == [f.id for f in before.findings]
    assert verdict(run) == (["regression"], 1)
    assert run.findings[0].worse[0].startswith("On export, the gradient of ")
    assert SINE.id in run.findings[0].worse[0]


@pytest.mark.parametrize("error", [0.04, 0.0001, None])
def test_up_to_four_times_the_error_is_accepted(made_up_run, accept, error):
    accepted = accept(made_up_run([SINE], ["export"], giving(WRONG)))
    run = made_up_run([SINE], ["export"], giving(replace(WRONG, error=error)), accepted)
    assert verdict(run) == (["accepted"], 0)


@pytest.mark.parametrize("was", [Status.AGREE, Status.UNSUPPORTED])
def test_an_accepted_fault_may_not_reach_a_case_that_did_not_have_it(made_up_run, accept, was):
    def before(case, runner, fresh):
        return Outcome(was, "", CALLS) if case == BOTH else giving(WRONG)(case, runner, fresh)

    accepted = accept(made_up_run([SINE, BOTH], ["export"], before))
    run = made_up_run([SINE, BOTH], ["export"], giving(WRONG), accepted)
    assert verdict(run) == (["regression"], 1)


def test_a_case_that_the_baseline_never_saw_is_judged_by_its_fault(made_up_run, accept):
    accepted = accept(made_up_run([SINE], ["export"], giving(WRONG)))
    assert verdict(made_up_run([BOTH], ["export"], giving(WRONG), accepted)) == (["accepted"], 0)
    run = made_up_run([PRODUCT], ["export"], giving(WRONG, where=""), accepted)
    assert verdict(run) == (["new"], 1)


def test_a_fault_that_shares_a_statement_with_another_is_found(made_up_run):
    def outcome(case, runner, fresh):
        is_faulty = "view" in case.id and ("sin" in case.id or "detach" in case.id)
        return giving(*[WRONG] * is_faulty, where="")(case, runner, fresh)

    case = to_case(Program((SIN, Step("view"), Step("detach")), calls=("grad",)))
    triggers = [set(f.trigger) for f in made_up_run([case], ["export"], outcome).findings]
    assert sorted("detach" in trigger for trigger in triggers) == [False, True]


RAISES = Mismatch(0, "grad", "exception", "raises:KeyError", "call", "", "", origin="a.py in f")
ELSEWHERE = replace(RAISES, origin="b.py in g")


@pytest.mark.parametrize(
    ("where", "state"),
    [({}, "regression"), ({"env": "newer"}, "spreading"), ({"torch": "2.14.0"}, "accepted")],
)
def test_an_accepted_error_does_not_accept_another(made_up_run, accept, where, state):
    accepted = accept(made_up_run([SINE], ["export"], giving(RAISES)))
    run = made_up_run([SINE], ["export"], giving(ELSEWHERE), accepted, spread=True, **where)
    assert verdict(run) == ([state], int(state == "regression"))
    assert not run.review.reproduced


def test_an_accepted_error_does_not_hide_a_later_one_in_a_drawn_program(made_up_run, accept):
    def outcome(case, runner, fresh):
        first = giving(RAISES) if "sin" in case.id else giving(ELSEWHERE, where="view")
        return first(case, runner, fresh)

    drawn = to_case(Program((SIN, Step("view")), calls=("grad",)))
    run = made_up_run(
        [drawn], ["export"], outcome, accept(made_up_run([SINE], ["export"], outcome))
    )
    assert verdict(run) == (["accepted", "new"], 1)


def test_a_case_that_fails_twice_in_two_ways_is_not_flaky(made_up_run, accept, user_case):
    def outcome(case, runner, fresh):
        return giving(RAISES if fresh else WRONG, where="")(case, runner, fresh)

    case = user_case("model")
    run = made_up_run(
        [case], ["export"], outcome, accept(made_up_run([case], ["export"], giving()))
    )
    assert verdict(run) == (["regression"], 1)


def test_a_new_fault_in_a_drawn_program_is_not_taken_for_an_accepted_one(made_up_run, accept):
    """Its statements are like the accepted fault's, and it has the same symptom."""
    wrong = replace(WRONG, aspect="value", where="output")

    def before(case, runner, fresh):
        has_both = all(word in case.source for word in (".t()", ".detach()"))
        return giving(*[wrong] * (has_both and runner == "aot_eager"), where="")(
            case, runner, fresh
        )

    def after(case, runner, fresh):
        is_planted = "parameter_data+add" in case.id and runner == "aot_eager"
        return (giving(wrong, where="") if is_planted else before)(case, runner, fresh)

    known = to_case(program_of("sin+view+detach@grad"))
    drawn = to_case(program_of("_mul_tied+view_data+add_nonleaf+parameter_data+add"))
    run = made_up_run(
        [drawn], ["aot_eager"], after, accept(made_up_run([known], ["aot_eager"], before))
    )
    assert "new" in verdict(run)[0]
    assert judge(run).exit_status == 1


@pytest.mark.parametrize(
    ("where", "change", "state"),
    [
        ({"torch": "2.16.0"}, {}, "spreading"),
        ({"torch": "2.16.0"}, {"error": 0.5}, "regression"),
        ({"torch": "2.7.0"}, {"error": 0.5}, "spreading"),
        ({"torch": "2.16.0", "device": "cuda"}, {"error": 0.5}, "spreading"),
        ({"torch": "2.16.0", "device": "cuda"}, {"not_finite": 1}, "regression"),
        ({"torch": "2.16.0", "device": "cuda"}, {"where": "weight"}, "regression"),
    ],
)
def test_another_version_or_device_is_held_to_the_nearest(
    made_up_run, accept, where, change, state
):
    runs = (
        made_up_run([SINE], ["export"], giving(replace(WRONG, error=error)), env=on, torch=on)
        for on, error in (("2.6.0", 1.0), ("2.13.0", 0.01))
    )
    outcome = giving(replace(WRONG, **change))
    run = made_up_run([SINE], ["export"], outcome, accept(*runs), spread=True, **where)
    assert verdict(run) == ([state], int(state == "regression"))


def test_an_accepted_result_is_not_triaged_again(made_up_run, accept):
    before = made_up_run([BOTH, PRODUCT], ["aot_eager"], giving(WRONG))
    run = made_up_run([BOTH, PRODUCT], ["aot_eager"], giving(WRONG), accept(before))
    (then,), (now,) = before.findings, run.findings
    assert now == replace(then, state=State.ACCEPTED, size=now.size)
    # The two cases, the repeat of the one that differs, and the witness.
    assert len({attempt[:2] for attempt in run.pool.attempts}) == 3 < len(before.pool.attempts)


def test_a_call_that_fell_back_to_eager_is_not_fixed(made_up_run, accept, tmp_path):
    accepted = accept(made_up_run([SINE], ["export"], giving(WRONG)))
    fell_back = (replace(CALLS[0], compiled=False), replace(CALLS[0], call=1))
    run = made_up_run([SINE], ["export"], giving(calls=fell_back), accepted)
    assert (run.findings, run.review.unmet[0][-1]) == ([], "inconclusive")
    write_reports(run, tmp_path)
    assert accepted.findings[0].id in (tmp_path / "index.html").read_text()
    assert verdict(made_up_run([SINE], ["export"], giving(), accepted)) == (["fixed"], 0)


@pytest.mark.parametrize(("why", "status"), [(LACKS_HARDWARE, 0), ("It is not supported", 1)])
def test_only_a_refusal_for_the_hardware_is_no_lost_coverage(made_up_run, accept, why, status):
    def outcome(case, runner, fresh):
        return Outcome(Status.UNSUPPORTED, why) if case == SINE else giving()(case, runner, fresh)

    accepted = accept(made_up_run([SINE, PRODUCT], ["export"], giving()))
    assert verdict(made_up_run([SINE, PRODUCT], ["export"], outcome, accepted)) == ([], status)


def test_each_difference_is_one_line_of_the_file(made_up_run, accept, tmp_path):
    run = made_up_run([SINE], ["export"], giving(replace(WRONG, error=0.012345)))
    accept(run)
    (line,) = (
        each for each in (tmp_path / "baseline.json").read_text().split("\n") if "0.012" in each
    )
    differed = [0, "gradient:wrong", "bias", 0.012, 0, [[run.findings[0].id, "export"]], ""]
    assert json.loads(line) == [SINE.id, "export", "cpu", "env", differed]


@pytest.mark.parametrize(
    ("expected", "actual", "size"),
    [
        ([3.0, 4.0], [3.0, 5.0], (0.2, 0)),
        ([0.0, 0.0], [3.0, 4.0], (5.0, 0)),
        ([2.0, 1.0, math.nan, math.inf], [1.0, math.nan, math.nan, math.inf], (0.5, 1)),
        ([3, 4], [3, 5], (0.2, 0)),
    ],
)
def test_the_size_of_a_difference(expected, actual, size):
    assert distance(torch.tensor(expected), torch.tensor(actual)) == pytest.approx(size)
