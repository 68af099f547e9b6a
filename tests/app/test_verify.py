"""`gradharness verify` passes only on what it has compared."""

import time
from dataclasses import replace

import pytest

from gradharness.app.verify import command, steps
from gradharness.core.result import Outcome, Status
from gradharness.store import journal


@pytest.fixture
def verify(monkeypatch, tmp_path, capsys):
    """Every command ends as it should, and leaves the given report."""
    monkeypatch.setattr(command, "_version_that_has", lambda device: "2.13.0")
    monkeypatch.setattr(steps.Step, "python", lambda *_, **__: ["END"])

    def run(report, device="cpu"):
        if report:
            monkeypatch.setattr(journal, "read", lambda folder: report)
        status = command.verify(device, 1, 1, tmp_path)
        lines = map(str.split, capsys.readouterr().out.splitlines())
        return status, {words[0] for words in lines if words[-1] == "passed"}

    return run


def test_no_step_passes_without_a_report(verify):
    assert verify(None) == (1, set())


def test_no_step_passes_on_results_from_another_device(verify, make_run, user_case):
    assert verify(make_run([], [user_case("case")]), "cuda") == (1, set())


def test_no_step_passes_if_nothing_was_compiled(verify, make_run, user_case):
    run = make_run([], [user_case("case")])
    idle = Outcome(Status.NOT_COMPILED, "no call ran compiled code")
    run.results = {key: replace(result, outcome=idle) for key, result in run.results.items()}
    assert verify(run) == (1, set())


def test_agreement_alone_does_not_pass_for_a_fault_or_a_replay(verify, make_run, user_case):
    status, passed = verify(make_run([], [user_case("case")], runners=["aot_eager"]))
    assert status == 1
    assert {"suite", "check_history"} <= passed
    assert not passed & {"check_fault", "watch_fault", "watch"}


def test_a_finding_with_no_known_difference_fails_the_suite(verify, make_run, user_case):
    assert "suite" not in verify(make_run([user_case("case")]))[1]


def test_a_step_ends_at_the_deadline(tmp_path):
    step = steps.Step("wait", "cpu", 1, tmp_path, time.monotonic() + 0.1)
    with pytest.raises(steps.Failed, match="--minutes"):
        step.python("-c", "import time; time.sleep(60)")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_step_passes(cli, tmp_path, device):
    done = cli(tmp_path, "verify", f"--device={device}", "--minutes=14")
    assert done.code == 0, done.output
    assert ("Nothing ran on a GPU" in done.output) == (device == "cpu")
