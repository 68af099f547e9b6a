"""A repro is run before it is handed out, and one that does not show its fault says so."""

import shlex

import pytest

from gradharness.core.result import Mismatch, Outcome, Status
from gradharness.core.task import RunScript
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, Program
from gradharness.report import terminal
from gradharness.report.write import write_reports

pytestmark = pytest.mark.usefixtures("repros_are_run")

RAISES = Mismatch(0, "grad", "exception", "raises:KeyError", "call", "", "KeyError: 't'")
SHOWN = Outcome(Status.MISMATCH, "eager: None\ncompiled: KeyError()")
CLEAN = Outcome(Status.AGREE, "compiled: None")
FAILS = Outcome(Status.MISMATCH, "FAILED (failures=1)")


@pytest.fixture
def proven(made_up_run, tmp_path):
    def run(case, compiled, eager=CLEAN, test=FAILS):
        def outcome(task, runner, fresh):
            if not isinstance(task, RunScript):
                return Outcome(Status.ERROR, "", mismatches=(RAISES,))
            return test if "run_tests" in task.source else eager if task.arguments else compiled

        with (tmp_path / "journal").open("wb") as file:
            return made_up_run([case], ["export"], outcome, file=file)

    return run


@pytest.mark.parametrize(
    ("compiled", "eager", "problem"),
    [
        (SHOWN, CLEAN, ""),
        (CLEAN, CLEAN, "it exited 0"),
        (
            Outcome(Status.MISMATCH, "Traceback\nNameError: x"),
            CLEAN,
            "it ended with 'NameError: x'",
        ),
        (
            Outcome(Status.ERROR, "compiled: NameError()"),
            CLEAN,
            "it raised something other than KeyError",
        ),
        (SHOWN, SHOWN, "with --eager it ended with 'compiled: KeyError()'"),
    ],
)
def test_exit_status_1_is_not_enough(proven, user_case, compiled, eager, problem):
    (finding,) = proven(user_case("a"), compiled, eager).findings
    assert (finding.repro.confirmed, finding.repro.problem) == ("no" if problem else "yes", problem)


@pytest.mark.parametrize("test", [FAILS, CLEAN, Outcome(Status.MISMATCH, "FAILED (errors=1)")])
def test_a_regression_test_is_handed_out_only_if_it_failed(proven, user_case, tmp_path, test):
    write_reports(run := proven(user_case("a"), SHOWN, test=test), tmp_path)
    name = f"repros/tests/{run.findings[0].id}.py"
    is_linked = name in (tmp_path / "index.html").read_text()
    assert (tmp_path / name).exists() == is_linked == (test is FAILS)


def test_only_so_many_of_a_users_findings_are_explained(made_up_run, user_case, tmp_path):
    def outcome(task, runner, fresh):
        return SHOWN if isinstance(task, RunScript) else Outcome(Status.ERROR, "", (), (RAISES,))

    cases = [user_case(name, f"fn = {name}") for name in "abc"]
    with (tmp_path / "journal").open("wb") as file:
        run = made_up_run(cases, ["export"], outcome, file=file, asked={"explain": 1})
    assert [f.repro.confirmed for f in run.findings].count("not run") == 2
    assert all(finding.repro.script for finding in run.findings)


def test_one_that_fails_is_marked_wherever_it_is_offered(proven, tmp_path):
    run = proven(to_case(Program((MUL,), calls=("grad",))), CLEAN)
    (finding,), tables = run.findings, write_reports(run, tmp_path)
    case = tmp_path / "repros" / f"{finding.id}-case.py"
    assert case.read_text() == finding.witness.source
    assert list(tables.findings["repro_confirmed"]) == ["no"]
    files = ("index.html", f"repros/{finding.id}.py", f"repros/{finding.id}.md")
    for text in (
        terminal.summary(run, tables, tmp_path),
        *((tmp_path / n).read_text() for n in files),
    ):
        assert "did not show the fault: it exited 0. This does: gradharness run " in text


@pytest.mark.slow
def test_the_command_in_its_place_shows_the_fault(cli, tmp_path, write_case):
    """This backend is wrong only inside a worker, so no script can show it."""
    (tmp_path / "shy.py").write_text(
        "import sys\n"
        "def backend(graph, _):\n"
        "    return lambda *args: [graph(*args)[0] + ('gradharness' in sys.modules)]"
    )
    write_case("my case.py", "CALLS = ['grad']\ndef fn(x): return x * 2")
    run = cli(tmp_path, "run", "cases", "--runner=compile:shy:backend")
    (finding,) = run.table("findings").itertuples()
    assert (run.code, finding.repro_confirmed) == (1, "no")
    warning = (run.folder / finding.repro).read_text().splitlines()[0]
    again = cli(tmp_path, *shlex.split(warning.partition("This does: gradharness ")[2]))
    assert again.code == 1
    assert f"{finding.finding}  critical" in again.output
