"""From results to findings and an exit status, on made-up compilers."""

from dataclasses import replace

from gradharness.core import limits
from gradharness.core.result import IN_EAGER, Mismatch, Outcome, Status
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, Program
from gradharness.report import ci, overview
from gradharness.report.verdict import judge
from gradharness.store import baseline

AGREES = Outcome(Status.AGREE, "")
WRONG = Outcome(
    Status.MISMATCH, "", mismatches=(Mismatch(0, "grad", "value", "wrong", "output", "1", "2"),)
)
DIES = Outcome(
    Status.CRASH, "", mismatches=(Mismatch(0, "grad", "crash", IN_EAGER, "process", "", ""),)
)
CASE = to_case(Program((MUL, SIN, MUL), calls=("grad",)))


def statuses(run):
    return {target.runner: result.outcome.status for (_, target), result in run.results.items()}


def test_a_crash_in_one_runners_eager_run_is_that_runners(made_up_run, user_case):
    def outcome(case, runner, fresh):
        return DIES if runner == "thunder" else AGREES

    run = made_up_run([user_case("a")], ["thunder", "export"], outcome)
    assert statuses(run) == {"thunder": "crash", "export": "agree"}
    assert [finding.target.runner for finding in run.findings] == ["thunder"]


def test_a_case_that_dies_by_itself_is_run_by_every_runner_and_is_one_finding(
    made_up_run, user_case
):
    run = made_up_run([user_case("a")], ["thunder", "export"], lambda *_: DIES)
    ran = sorted(runner for _, runner, _ in run.pool.attempts)
    assert ran == ["eager", "export", "thunder", "thunder"]
    assert [finding.target.runner for finding in run.findings] == ["eager"]


def test_a_mismatch_that_repeats_has_a_finding_even_if_its_witness_does_not(made_up_run):
    """The second round finds a witness that the first had passed over, and that too is worn."""
    cases = [to_case(Program((step, MUL), calls=("grad",))) for step in (SIN, MUL)]
    ids = {case.id for case in cases}

    def outcome(case, runner, fresh):
        worn = not fresh and ("sin" in case.id or case.id == "gen/mul@grad")
        return WRONG if runner == "export" and (case.id in ids or worn) else AGREES

    run = made_up_run(cases, ["export"], outcome)
    assert {member.case for finding in run.findings for member in finding.members} == ids
    assert judge(run).exit_status == 1


def test_a_base_compiler_that_fails_only_when_worn_is_not_blamed(made_up_run):
    hidden = "gen/sin@grad"

    def outcome(case, runner, fresh):
        blamed = runner == "dynamo" and case.id == CASE.id
        return (
            WRONG
            if (runner == "aot_eager" and case.id in (CASE.id, hidden)) or (blamed and not fresh)
            else AGREES
        )

    run = made_up_run([CASE], ["aot_eager"], outcome)
    assert [finding.target.runner for finding in run.findings] == ["aot_eager"]


def test_a_stored_mismatch_that_has_no_finding_fails_the_run(make_run, user_case):
    run = make_run([user_case("a")])
    run.findings = []
    assert (judge(run).exit_status, judge(run).reasons) == (
        1,
        ["no finding accounts for 1 differing result"],
    )
    assert 'failures="1"' in ci.junit(run)


def test_a_shrink_that_runs_out_of_steps_says_so(made_up_run, monkeypatch):
    def outcome(case, runner, fresh):
        return WRONG if "x.sin" in case.source or "a.sin" in case.source else AGREES

    assert not overview.warnings(made_up_run([CASE], ["export"], outcome))
    monkeypatch.setattr(limits, "SHRINK_STEPS", 0)
    run = made_up_run([CASE], ["export"], outcome)
    assert overview.warnings(run)[0].startswith(f"shrinking {run.findings[0].id} ran out of")


def test_a_baseline_of_another_id_scheme_still_accepts_its_faults(made_up_run):
    def outcome(case, runner, fresh):
        return WRONG if "sin" in case.id else AGREES

    accepted = baseline.from_run(made_up_run([CASE], ["export"], outcome))
    old = replace(accepted, id_scheme=1, findings=[replace(accepted.findings[0], id="gh-0")])
    assert judge(made_up_run([CASE], ["export"], outcome, old)).exit_status == 0
