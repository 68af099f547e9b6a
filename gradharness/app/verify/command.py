"""Runs the steps side by side within a time limit, and says which passed."""

import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gradharness.app.verify import steps
from gradharness.core.errors import InputError
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.core.text import counted, printable
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores

_PROGRAMS = Path(__file__).with_name("programs")


def verify(device: str, jobs: int, minutes: float, out: Path) -> int:
    """Returns the exit status."""
    deadline, jobs = time.monotonic() + 60 * minutes, jobs or cores()
    torch = _version_that_has(device)
    out.mkdir(parents=True, exist_ok=True)
    # A new one, so that no step can pass by what an earlier run left.
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M-"), dir=out)).absolute()
    # `watch` takes code that lies among the installed packages for a library's.
    for program in _PROGRAMS.glob("*.py"):
        shutil.copy(program, folder)
    print(f"torch {torch} on {device}. Each step's log and report go to {folder}", flush=True)

    def has_passed(name: str) -> bool:
        started = time.monotonic()
        try:
            steps.STEPS[name](steps.Step(name, device, jobs, folder, deadline))
            problem = ""
        except (steps.Failed, InputError) as error:  # the second, if it left no journal
            problem = printable(str(error))
        result = f"FAILED: {problem}" if problem else "passed"
        print(f"  {name:<18} {time.monotonic() - started:4.0f} s  {result}", flush=True)
        return not problem

    names = [name for name in steps.STEPS if device == "cuda" or name not in steps.NEED_A_GPU]
    with ThreadPoolExecutor(jobs) as pool:
        failed = list(pool.map(has_passed, names)).count(False)
    print(f"{len(names) - failed} of {counted(len(names), 'step')} passed on {device}.")
    if device != "cuda":
        print(f"Nothing ran on a GPU, and these need one: {', '.join(steps.NEED_A_GPU)}.")
    return int(failed > 0)


def _version_that_has(device: str) -> str:
    with Engine(Resources(jobs=1)) as engine:
        engine.add_environments(())
        (environment,) = engine.environments.values()
        if problem := engine.pool.readiness(Target("eager", device, environment.label)).problem:
            raise InputError(f"nothing can run on {device}: {problem}")
        return environment.versions["torch"]
