import importlib
import math
import os
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest

from gradharness import api
from gradharness.app import run as pipeline
from gradharness.core.case import FileCase
from gradharness.core.finding import Finding, Member, Severity
from gradharness.core.request import SKIPPABLE, Request, Resources
from gradharness.core.result import CallResult, Mismatch, Outcome, Result, Status, Target
from gradharness.core.task import Compare
from gradharness.execute.cores import Cores
from gradharness.execute.engine import Engine
from gradharness.execute.pool import Described, Readiness
from gradharness.execute.process import Worker
from gradharness.grammar import suites
from gradharness.grammar.suites import Suite
from gradharness.store import baseline, baseline_file
from gradharness.store.journal import Journal
from gradharness.store.merge import merge
from gradharness.store.run import Review, Run, TargetInfo
from gradharness.triage.review import Expectations

PLUGINS = Path(__file__).parent / "plugins"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PLUGINS), os.getenv("PYTHONPATH")]))

# The steps that explain a finding take seconds each, so a test has only those that it asks for.
SKIPPED = list(SKIPPABLE)

_INPUTS = """

def make_inputs():
    return (torch.tensor([[0.1, 0.2], [0.3, 0.4]], requires_grad=True),)
"""


# A test that asks for one of these starts a compiler or a browser, and so is no unit test.
_SLOW_FIXTURES = {"engine", "cli", "run_repro", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("integration")


@pytest.fixture(autouse=True)
def _unit_tests_start_no_worker(request, monkeypatch):
    def refuse(*_):
        pytest.fail("a test that starts a worker needs the `integration` marker")

    if not request.node.get_closest_marker("integration"):
        monkeypatch.setattr(Worker, "spawn", refuse)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not importlib.import_module("torch").cuda.is_available():
        pytest.skip("no CUDA device")
    needs_thunder = item.get_closest_marker("thunder") or "thunder" in item.name
    if needs_thunder and item.get_closest_marker("integration") and sys.version_info >= (3, 14):
        pytest.skip("Thunder cannot be installed on this Python")


@pytest.fixture(autouse=True)
def skipped(monkeypatch):
    """The steps that `cli`, `made_up_run` and `check` leave out in this test."""
    monkeypatch.setitem(api.check.__kwdefaults__, "skip", SKIPPED)
    yield SKIPPED
    SKIPPED[:] = SKIPPABLE


@pytest.fixture
def repros_are_run(skipped):
    skipped.remove("repros")


@pytest.fixture
def findings_are_narrowed(skipped):
    skipped.remove("narrowing")


@pytest.fixture(scope="session")
def source():
    """A whole case file from its middle: adds the import, and inputs if there are none."""

    def complete(text):
        text = "import torch\n" + textwrap.dedent(text)
        return text if "make_inputs" in text else text + _INPUTS

    return complete


@pytest.fixture
def write_case(tmp_path, source):
    def write(name, text):
        path = tmp_path / "cases" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source(text))
        return path

    return write


@pytest.fixture(scope="session")
def engine():
    with Engine(Resources(jobs=2, timeout=300, memory=8)) as running:
        running.add_environments([f"here={sys.executable}"])
        yield running


@pytest.fixture
def evaluate(engine, write_case):
    """Runs a user's case on a real worker."""

    def run(text, runner, device="cpu"):
        path = write_case("case.py", text)
        case = FileCase("case", path.read_text(), str(path))
        return engine.result_of(case, Target(runner, device, "here"))

    return run


@pytest.fixture
def with_fault(evaluate):
    """The same on a backend with the named fault. One warmed worker serves them all."""

    def run(text, fault):
        choice = f"import os\nos.environ['FAULT'] = {fault!r}\n"
        return evaluate(choice + textwrap.dedent(text), "compile:chosen:backend")

    return run


@dataclass
class Finished:
    code: int
    output: str
    folder: Path

    def table(self, name):
        return pd.read_csv(self.folder / f"{name}.csv")

    def statuses(self):
        return dict(self.table("results")[["case", "status"]].itertuples(index=False))


@pytest.fixture(scope="session")
def cli():
    """Runs the real command in `cwd`. `run` writes to the default folder there."""

    def run(cwd, *arguments, skip=SKIPPED, module="gradharness", **environ):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        if arguments[0] in ("run", "watch"):
            command[4:4] = [f"--skip={step}" for step in skip]
        done = subprocess.run(
            command, cwd=cwd, capture_output=True, text=True, env=os.environ | environ, timeout=900
        )
        assert "Traceback" not in done.stderr, done.stderr
        return Finished(done.returncode, done.stdout + done.stderr, cwd / "reports" / "latest")

    return run


@pytest.fixture(scope="session")
def run_repro(tmp_path_factory):
    """The exit status of a repro, run where importing gradharness fails."""
    blocker = tmp_path_factory.mktemp("without_gradharness")
    (blocker / "gradharness").mkdir()
    (blocker / "gradharness" / "__init__.py").write_text("raise ImportError('not installed')")

    def run(script, *arguments, plugins=False, **environ):
        environ["PYTHONPATH"] = str(PLUGINS if plugins else blocker)
        command = [sys.executable, script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environ)
        assert "compiled:" in done.stdout or done.returncode == 2, done.stderr
        return done.returncode

    return run


@pytest.fixture(scope="session")
def make_run():
    """A run that never ran: the given cases fail on the first runner, and the rest agree."""

    def make(
        failing,
        agreeing=(),
        runners=("aot_eager", "export"),
        message="True",
        torch="2.13.0",
        env=None,
    ):
        run = Run(pipeline.header(Request(), (), Expectations(None, []), ()), review=Review())
        env = env or f"torch-{torch.rpartition('.')[0]}"
        run.cases = {case.id: case for case in (*failing, *agreeing)}
        calls = (CallResult(0, "grad", False, False, True),)
        found = Mismatch(0, "grad", "requires_grad", "gained", "output", "False", message, "output")
        bad = Outcome(Status.MISMATCH, message, calls, (found,))
        targets = [Target(runner, "cpu", env) for runner in runners]
        for target in targets:
            run.targets[target] = TargetInfo(target, {"torch": torch}, [], "", True, len(run.cases))
            for case in run.cases:
                run.results[case, target] = Result(
                    case, target, Outcome(Status.AGREE, "ran", calls)
                )
        for number, case in enumerate(failing):
            run.results[case.id, targets[0]] = Result(case.id, targets[0], bad)
            members = (Member(case.id, runners[0], 0),)
            identity = f"gh-{number:010x}", case.id, targets[0], found.symptom
            run.findings.append(
                Finding(*identity, (), Severity.HIGH, True, case, bad, found, (), members)
            )
        return run

    return make


class MadeUpPool:
    """Compilers whose faults are rules: `outcome(case, runner, fresh)` says what a case gives."""

    def __init__(self, outcome, env="env", torch="2.13.0", jobs=1):
        self.environments = {env: Described(env, "python", {"torch": torch})}
        self.outcome, self.attempts = outcome, []
        self.cores = Cores(jobs, threading.Event())

    def readiness(self, target):
        return Readiness()

    def attempt(self, task, target, fresh, resources):
        """`outcome` is given the case of a plain comparison, and any other task as it is."""
        asked = task.case if isinstance(task, Compare) and not task.turned_off else task
        self.attempts.append((getattr(asked, "id", task.kind), target.runner, fresh))
        return self.outcome(asked, target.runner, fresh)

    def stop(self): ...

    def close(self): ...


@pytest.fixture(scope="session")
def made_up_pool():
    return MadeUpPool


@pytest.fixture
def made_up_run():
    """The whole of a run but its reports, on a `MadeUpPool`, which is left in `run.pool`."""

    def run(cases, runners, outcome, baseline=None, file=None, device="cpu", spread=False, **where):
        deadline, earlier = where.pop("deadline", math.inf), where.pop("earlier", None)
        request = Request(runners=tuple(runners), devices=(device,), skip=tuple(SKIPPED))
        request, jobs = replace(request, **where.pop("asked", {})), where.pop("jobs", 1)
        suite = cases if isinstance(cases, Suite) else Suite(tuple(cases))
        expected = Expectations(baseline, where.pop("entries", []), accepts_spread=spread)
        with Engine(Resources(jobs=jobs), MadeUpPool(outcome, jobs=jobs, **where)) as engine:
            header = pipeline.header(request, suite.cases, expected, engine.environments)
            journal = Journal(header, file, earlier)
            pipeline.carry_out(request, suite, expected, engine, journal, deadline)
        journal.run.pool = engine.pool
        return journal.run

    return run


@pytest.fixture
def accept(tmp_path):
    def through_a_file(*runs):
        merged = merge([(Path(), run) for run in runs])
        baseline_file.write(baseline.from_run(merged), tmp_path / "baseline.json")
        return baseline_file.load(tmp_path / "baseline.json")

    return through_a_file


@pytest.fixture(scope="session")
def invalidate():
    """As cudagraph_trees does to an old output, with a function that only CUDA builds have."""
    torch = importlib.import_module("torch")
    message = "Error: accessing tensor output of CUDAGraphs that has been overwritten"

    def refuse():
        raise RuntimeError(message)

    def do(tensor):
        if hasattr(torch._C, "_set_storage_access_error_msg"):
            torch._C._set_storage_access_error_msg(tensor, message)
        else:
            tensor.untyped_storage = tensor.data_ptr = refuse

    return do


@pytest.fixture(scope="session")
def user_case():
    return lambda name, source="fn = abs\n": FileCase(name, source)


@pytest.fixture(scope="session")
def smoke_cases():
    """Less those that a benchmark chose, which may change."""
    smoke = suites.build("smoke")
    return tuple(case for case in smoke.cases if case.id not in smoke.chosen_for)
