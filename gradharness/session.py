"""Runs one case at a time for `check` and the pytest plugin, on workers that stay warm."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from gradharness import folder, limits, pipeline
from gradharness.case import Case
from gradharness.errors import InputError
from gradharness.execute.engine import Engine
from gradharness.execute.journal import Journal
from gradharness.execute.local import LocalPool
from gradharness.execute.pool import Resources
from gradharness.generate.suites import Suite
from gradharness.record import Run
from gradharness.report import progress
from gradharness.report.write import write_reports
from gradharness.request import Request
from gradharness.triage.review import Expectations

_lock = threading.Lock()
# The pool, the process that owns it, and all that its workers took from that process.
_warm: tuple[LocalPool, int, object] | None = None


def run(
    case: Case,
    request: Request,
    expected: Expectations,
    out: Path | None = None,
    before: Callable[[], None] = lambda: None,
) -> Run:
    """`before` is called once the folder is ready."""
    suite = Suite((case,))
    with engine(request.resources) as running, progress.silenced():
        header = pipeline.header(request, suite, expected, running)
        opened = folder.open_run(out, header) if out else contextlib.nullcontext(Journal(header))
        with opened as journal:
            before()
            pipeline.carry_out(request, suite, expected, running, journal)
            if out:
                write_reports(journal.run, out)
    return journal.run


@contextlib.contextmanager
def engine(resources: Resources) -> Iterator[Engine]:
    if os.environ.get(limits.WORKER_VARIABLE):
        raise InputError(
            "a worker imported a module that calls gradharness.check as it loads; "
            'put that call under `if __name__ == "__main__":`'
        )
    with _lock:
        running = Engine(resources, _pool(resources))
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
    if _warm is not None and _warm[1] == os.getpid():
        _warm[0].close()
    _warm = None


def _pool(resources: Resources) -> LocalPool:
    global _warm
    # So that a worker finds the compiler or model that the caller can import.
    entries = [*sys.path, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    path = os.pathsep.join(dict.fromkeys(map(os.path.abspath, entries)))
    environ = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    inherited = environ, path, os.getcwd(), resources.jobs, resources.memory
    if _warm is None or _warm[1:] != (os.getpid(), inherited):
        close()
        pool = LocalPool(resources, {"PYTHONPATH": path})
        pool.add_environment("")
        _warm = pool, os.getpid(), inherited
    return _warm[0]
