"""Runs one case at a time for `check` and the pytest plugin, on workers that stay warm."""

import atexit
import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradharness.app import run as pipeline
from gradharness.collect import histories
from gradharness.core import conventions, runner_names
from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.request import Request, Resources
from gradharness.execute import progress
from gradharness.execute.engine import Engine
from gradharness.execute.local import LocalPool
from gradharness.grammar.suites import Suite
from gradharness.report.write import write_reports
from gradharness.store import folder
from gradharness.store.journal import Journal
from gradharness.store.run import Run
from gradharness.triage.review import Expectations


@dataclass(frozen=True)
class _Warm:
    pool: LocalPool
    owner: int
    # All that its workers took from the owner's process.
    inherited: object
    # For each compiler from outside that they have imported, when its files were last changed.
    compilers: dict[str, list[int]]


_lock = threading.Lock()
_warm: _Warm | None = None


def run(
    case: Case,
    request: Request,
    expected: Expectations,
    out: Path | None = None,
    before: Callable[[], None] = lambda: None,
    gpu: int | None = None,
) -> Run:
    """`before` is called once the folder is ready. `gpu` is the index of the only one to use."""
    suite = Suite((case, *histories.of(case, request.histories)) if request.histories else (case,))
    with engine(request.resources, request.runners, gpu) as running, progress.silenced():
        header = pipeline.header(request, suite.cases, expected, running.environments)
        opened = folder.open_run(out, header) if out else contextlib.nullcontext(Journal(header))
        with opened as journal:
            before()
            pipeline.carry_out(request, suite, expected, running, journal)
            if out:
                write_reports(journal.run, out)
        if any(info.problem for info in journal.run.asked):
            close()  # a pool remembers a failed self-test, whose cause the user may now remove
    return journal.run


@contextlib.contextmanager
def engine(
    resources: Resources, runners: Sequence[str] = (), gpu: int | None = None
) -> Iterator[Engine]:
    if os.environ.get(conventions.WORKER_VARIABLE):
        raise InputError(
            "a worker imported a module that calls gradharness.check as it loads; "
            'put that call under `if __name__ == "__main__":`'
        )
    with _lock:
        running = Engine(resources, _pool(resources, runners, gpu))
        try:
            yield running
        except BaseException:  # after Ctrl-C a worker may still be busy
            running.close()
            close()
            raise
        running.release()


@atexit.register
def close() -> None:
    global _warm
    if _warm is not None and _warm.owner == os.getpid():
        _warm.pool.close()
    _warm = None


def _pool(resources: Resources, runners: Sequence[str], gpu: int | None) -> LocalPool:
    global _warm
    # So that a worker finds the compiler or model that the caller can import.
    entries = [*sys.path, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    path = os.pathsep.join(dict.fromkeys(map(os.path.abspath, entries)))
    environ = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    inherited = environ, path, os.getcwd(), resources.jobs, resources.memory, gpu
    compilers = {package: _changed(package) for package in runner_names.packages(runners)}
    if (
        _warm is None
        or (_warm.owner, _warm.inherited) != (os.getpid(), inherited)
        or any(_warm.compilers.get(name, now) != now for name, now in compilers.items())
    ):
        close()
        pool = LocalPool(resources, {"PYTHONPATH": path}, gpu)
        pool.add_environment("")
        _warm = _Warm(pool, os.getpid(), inherited, {})
    _warm.compilers.update(compilers)
    _warm.pool.forget_eager_runs()
    return _warm.pool


def _changed(package: str) -> list[int]:
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # it was made in this process, and has no files
        return []
    if spec is None:
        return []
    folders = map(Path, spec.submodule_search_locations or ())
    files = [Path(spec.origin or ""), *(file for path in folders for file in path.rglob("*.py"))]
    return [file.stat().st_mtime_ns for file in sorted(files) if file.is_file()]
