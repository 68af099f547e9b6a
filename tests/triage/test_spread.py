"""A baseline of one version or device, against a run on another."""

from dataclasses import replace

import pytest

from gradharness.core.result import CallResult, Mismatch, Outcome, Status
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, Program
from gradharness.report import ci, tables
from gradharness.report.verdict import judge

CALLS = (CallResult(0, "grad", False, False, True),)
FAULTS = {
    "sin": Mismatch(0, "grad", "value", "wrong", "output", "1", "2"),
    "mul": Mismatch(0, "grad", "is_inference", "gained", "output", "False", "True"),
}
CASES = [to_case(Program((step,), calls=("grad",))) for step in (SIN, MUL)]


@pytest.fixture
def run_on(made_up_run):
    def run(torch, faulty, accepted=None, **more):
        def outcome(case, runner, fresh):
            found = tuple(FAULTS[op] for op in faulty if f"gen/{op}@" in case.id)
            return Outcome(Status.MISMATCH if found else Status.AGREE, "", CALLS, found)

        where = {"env": f"torch-{torch}", "torch": torch, "spread": True} | more
        return made_up_run(CASES, ["export"], outcome, accepted, **where)

    return run


def verdict(run):
    return sorted(finding.state for finding in run.findings), judge(run).exit_status


@pytest.mark.parametrize(
    ("torch", "faulty", "more", "states", "status"),
    [
        ("2.13.0", ["sin"], {}, ["accepted"], 0),
        ("2.16.0", ["sin"], {}, ["spreading"], 0),
        ("2.8.0", ["sin"], {}, ["spreading"], 0),
        ("2.13.0", ["sin"], {"device": "cuda"}, ["spreading"], 0),
        ("2.16.0", ["sin"], {"spread": False}, ["new"], 1),
        ("2.16.0", ["sin", "mul"], {}, ["regression", "spreading"], 1),
        ("2.16.0", [], {}, [], 0),
    ],
)
def test_only_what_was_accepted_spreads(run_on, accept, torch, faulty, more, states, status):
    accepted = accept(run_on("2.13.0", ["sin"]))
    assert verdict(run_on(torch, faulty, accepted, **more)) == (states, status)


@pytest.mark.parametrize(
    ("torch", "more", "state"),
    [
        ("2.9.0", {}, "spreading"),
        ("2.10.0.dev20251101", {}, "spreading"),
        ("2.13.0+cu130", {}, "regression"),
        ("2.16.0", {}, "regression"),
        ("2.16.0", {"spread": False}, "regression"),
        ("2.16.0", {"spread": False, "env": "torch-2.8.0"}, "regression"),
    ],
)
def test_what_the_baseline_saw_fixed_may_not_come_back(run_on, accept, torch, more, state):
    accepted = accept(run_on("2.8.0", ["sin"]), run_on("2.13.0+cpu", []))
    run = run_on(torch, ["sin"], accepted, **more)
    assert verdict(run) == ([state], int(state == "regression"))
    assert judge(run).reasons == ["1 regression" if state == "regression" else "nothing new"]
    assert f"## {state.capitalize()} findings (1)" in ci.markdown(run, tables.build(run))


def test_a_fault_that_was_fixed_later_spreads_only_if_asked(run_on, accept):
    accepted = accept(run_on("2.8.0", ["sin"]), run_on("2.13.0", []))
    assert verdict(run_on("2.9.0", ["sin"], accepted, spread=False)) == (["new"], 1)


def test_a_fix_on_the_cpu_makes_no_regression_of_a_fault_that_cuda_kept(run_on, accept):
    on_cuda = {"device": "cuda", "env": "torch-cuda"}
    accepted = accept(
        run_on("2.8.0", ["sin"]), run_on("2.8.0", ["sin"], **on_cuda), run_on("2.13.0", [])
    )
    assert verdict(run_on("2.13.0", ["sin"], accepted, **on_cuda)) == (["accepted"], 0)


def test_a_baseline_with_earlier_ids_spreads_too(run_on, accept):
    accepted = accept(run_on("2.13.0", ["sin"]))
    renamed = [replace(finding, id="gh-0") for finding in accepted.findings]
    earlier = replace(accepted, findings=renamed, id_scheme=1, results={})
    assert verdict(run_on("2.16.0", ["sin", "mul"], earlier)) == (["new", "spreading"], 1)


def test_what_spreads_is_not_shrunk_again(made_up_run, accept):
    def run(torch, witness_fails, accepted=None):
        def outcome(case, runner, fresh):
            fails = case == long or (witness_fails and "sin" in case.id)
            return Outcome(Status.MISMATCH if fails else Status.AGREE, "", CALLS, (fault,) * fails)

        where = {"env": f"torch-{torch}", "torch": torch, "spread": True}
        return made_up_run([long], ["export"], outcome, accepted, **where)

    long, fault = to_case(Program((MUL, SIN, MUL), calls=("grad",))), FAULTS["sin"]
    accepted = accept(first := run("2.13.0", True))
    later, (old,) = run("2.16.0", True, accepted), first.findings
    assert [(f.id, f.target.env) for f in later.findings] == [(old.id, "torch-2.16.0")]
    assert {case for case, *_ in later.pool.attempts} == {long.id, old.witness.id}
    # If the old witness passes there, what differs is another fault.
    assert [f.witness.id for f in run("2.16.0", False, accepted).findings] == [long.id]
