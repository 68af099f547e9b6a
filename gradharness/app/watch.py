"""`gradharness watch`: runs a program, and then checks what it has compiled."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gradharness.app import program
from gradharness.app import run as pipeline
from gradharness.collect import recordings
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.execute.engine import Engine
from gradharness.execute.local import LocalPool
from gradharness.store import folder
from gradharness.store.run import Run
from gradharness.triage.review import Expectations


def watch(request: Request, stop_after: int | None) -> int:
    """Returns the exit status. All input is checked before the program starts."""
    target = request.watched[0]
    if target != "-m" and not os.path.exists(target):
        raise InputError(f"{target}: no such file. For a module, write -m {target}")
    rank, shared = _rank(), request.out
    request = replace(request, out=shared / f"rank-{rank}" if rank else shared)
    expected = expectations(request)
    with tempfile.TemporaryDirectory(prefix="gradharness-") as scratch, _ranks(shared) as others:
        ending = program.run(request.watched, Path(scratch), stop_after)
        request = replace(request, watched_status=ending.status)
        unchecked = "gradharness was terminated before it was checked" * ending.was_terminated
        status = check(request, expected, Path(scratch), unchecked)
        if ending.status:  # the other ranks may be waiting for this one's program
            others.clear()
    return status


def expectations(request: Request) -> Expectations:
    folder.check_run_folder(request.out)
    # The recordings behind a baseline's witnesses are gone.
    return replace(Expectations.load(request.baseline, request.known), seeks_fixed=False)


def check(request: Request, expected: Expectations, scratch: Path, unchecked: str = "") -> int:
    """Checks what has been recorded in `scratch`."""
    recorded = recordings.read(scratch, request.out, _rank() or 0, unchecked)
    # The workers' own, so that the program's next run finds its caches as it left them.
    caches = {
        name: str(scratch / "kernels") for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    }
    engine = Engine(request.resources, LocalPool(request.resources, recorded.environ | caches))

    @contextlib.contextmanager
    def delivered(run: Run) -> Iterator[None]:
        try:
            recorded.deliver()
            yield
        finally:
            recorded.keep_only({finding.witness.id for finding in run.findings})

    return pipeline.to_the_end(request, recorded.suite, expected, engine, delivered)


def _rank() -> int | None:
    """This process's, if torchrun has started several."""
    rank, count = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return int(rank) if rank.isdigit() and count.isdigit() and int(count) > 1 else None


@contextlib.contextmanager
def _ranks(shared: Path) -> Iterator[list[int]]:
    """Ends once the other ranks have, unless the list is emptied.

    torchrun ends them all when one exits with a finding, and their reports would be lost.
    """
    if _rank() is None:
        yield []
        return
    import fcntl

    shared.mkdir(parents=True, exist_ok=True)
    waiting = [descriptor := os.open(shared, os.O_RDONLY)]
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield waiting
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        if waiting:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)
