"""`gradharness watch`: runs a program that checks its own compiled calls, and reports on them."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.app import interrupts, program, replays
from gradharness.app import run as pipeline
from gradharness.collect import watched
from gradharness.core.case import WatchedCase
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding
from gradharness.core.request import Request
from gradharness.core.watch_log import Orders
from gradharness.execute.local import LocalPool
from gradharness.report.write import conclude
from gradharness.store import folder
from gradharness.store.journal import Journal
from gradharness.store.run import TargetInfo
from gradharness.triage import review
from gradharness.triage import watched as triage
from gradharness.triage.review import Expectations


def watch(request: Request, arguments: Sequence[str], every: int, stop_after: int) -> int:
    """Returns the exit status. All input is checked before the program starts."""
    target = request.watched[0]
    if target != "-m" and not os.path.exists(target):
        raise InputError(f"{target}: no such file. For a module, write -m {target}")
    rank, shared = _rank(), request.out
    request = replace(request, out=shared / f"rank-{rank}" if rank else shared)
    expected = expectations(request)
    with tempfile.TemporaryDirectory(prefix="gradharness-") as scratch, _ranks(shared) as others:
        orders = Orders(scratch, every, stop_after, bool(request.narrow or request.keep_data))
        ending = program.run([*request.watched, *arguments], orders)
        narrow = 0 if ending.was_terminated else request.narrow
        request = replace(request, watched_status=ending.status, narrow=narrow)
        status = report(request, expected, Path(scratch))
        if ending.status:  # the other ranks may be waiting for this one's program
            others.clear()
    return status


def expectations(request: Request) -> Expectations:
    """And makes sure that the report can be written."""
    folder.check_run_folder(request.out)
    expected = Expectations.load(request.baseline, request.known)
    folder.check_writable(request.out)
    return expected


def report(request: Request, expected: Expectations, scratch: Path) -> int:
    """On what the program's processes have written to `scratch`."""
    compiled, is_whole = watched.read(scratch, _rank() or 0), watched.is_whole(scratch)
    environments = dict.fromkeys(each.result.target.env for each in compiled)
    header = pipeline.header(request, [each.case for each in compiled], expected, environments)
    with folder.open_run(request.out, header) as journal:
        run = journal.run
        for each in compiled:
            target = each.result.target
            planned = run.targets[target].planned if target in run.targets else 0
            journal.add(each.case)
            journal.add(TargetInfo(target, each.versions, [], "", True, planned + 1))
            journal.add(each.result)
        found = triage.findings(run)
        found = review.gated(run, review.labelled(run, found, expected), expected)
        found.sort(key=lambda finding: (not finding.fails_run, finding.severity.rank))
        saved = _saved_calls(journal, found, compiled)
        gpu = next((each.gpu for each in compiled if each.gpu is not None), None)
        for finding in _explained(journal, found, saved, expected, scratch, gpu):
            journal.add(finding)
        missing = [] if is_whole else ["some checks could not be written down"]
        journal.add(replace(review.conclude(run, expected, []), missing=missing))
        journal.check_present()
        return conclude(run, request.out)


def _saved_calls(
    journal: Journal, findings: Sequence[Finding], compiled: Sequence[watched.Logged]
) -> dict[Finding, WatchedCase]:
    """For each finding that has one, a call that showed it. `--keep-data` moves it to the run."""
    run, asked = journal.run, journal.run.header.arguments
    every = {(each.case.id, call): case for each in compiled for call, case in each.saved.items()}
    found, kept = {}, dict[str, str]()
    for finding in findings:
        calls = ((member.case, run.mismatch(finding, member).call) for member in finding.members)
        if (case := next(filter(None, map(every.get, calls)), None)) is None:
            continue
        if asked.keep_data and case.path not in kept:
            home = asked.out.absolute() / folder.RECORDINGS / str(len(kept) + 1)
            home.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(case.path).with_suffix(".pt"), home)
            (home / "case.py").write_text(case.source, "utf-8", "backslashreplace")
            kept[case.path] = str(home / "case.py")
        path = kept.get(case.path, case.path)
        found[finding] = replace(
            case, id=finding.witness.id, name=finding.witness.lasting_id, path=path
        )
    return found


def _explained(
    journal: Journal,
    findings: Sequence[Finding],
    saved: dict[Finding, WatchedCase],
    expected: Expectations,
    scratch: Path,
    gpu: int | None,
) -> list[Finding]:
    """A finding stands as it is if narrowing is off, fails, or is cut short by Ctrl-C."""
    asked = journal.run.header.arguments
    as_found = {f: replace(f, witness=saved[f]) if asked.keep_data else f for f in saved}
    done: dict[Finding, Finding] = {}
    why = "it was not narrowed"
    # The workers' own, so that the program's next run finds its caches as it left them.
    caches = dict.fromkeys(
        ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), str(scratch / "kernels")
    )
    try:
        if saved and asked.narrow:
            print("gradharness: narrowing what differed; Ctrl-C skips that", file=sys.stderr)
            pool = LocalPool(asked.resources, caches, gpu)
            with replays.Budgeted(asked.resources, pool, asked.narrow) as engine:
                envs = journal.run.header.environments
                engine.add_environments([f"{env}={sys.executable}" for env in envs])
                for finding, case in saved.items():
                    standing = as_found[finding]
                    done[finding] = replays.explained(
                        engine, journal, standing, case, expected.entries
                    )
    except replays.OutOfRuns:
        why = replays.OUT_OF_RUNS
    except KeyboardInterrupt:
        why = "narrowing was interrupted"
    except Exception as error:  # noqa: BLE001 - the report on a long run must not be lost to it
        why = f"narrowing failed: {error!r}"
    finally:
        interrupts.ignore()
    unsaved = "its call was not saved" if asked.narrow else why
    return [
        done.get(f) or replays.without_repro(as_found.get(f, f), why if f in saved else unsaved)
        for f in findings
    ]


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
