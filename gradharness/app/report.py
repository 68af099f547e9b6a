"""`gradharness report`: merges runs or shards. It reads journals, and runs nothing."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.core.errors import InputError
from gradharness.report.write import conclude
from gradharness.store import folder, journal
from gradharness.store.merge import merge
from gradharness.store.run import Run


def report(folders: Sequence[Path], out: Path) -> int:
    """Returns the exit status."""
    if any(path.resolve() == out.resolve() for path in folders):
        if len(folders) > 1:
            raise InputError(f"--out {out} is one of the runs to merge; name another folder")
        journal.read(out)
        with folder.locked(out):
            run = journal.read(out)
            return conclude(replace(run, review=merge([(out, run)]).review, damaged=[]), out)
    folder.check_run_folder(out)
    with journalled(merge([(path, journal.read(path)) for path in folders]), out) as run:
        return conclude(run, out)


@contextlib.contextmanager
def journalled(merged: Run, out: Path) -> Iterator[Run]:
    """Makes `out` the run's folder, and holds it while the reports are written."""
    with folder.open_run(out, merged.header) as written:
        for entry in _entries(merged):
            written.add(entry)
        yield written.run


def _entries(run: Run) -> Iterator[journal.Entry]:
    yield from run.cases.values()
    yield from filter(None, [run.plan])
    yield from run.targets.values()
    yield from run.ordered_results
    yield from run.findings
    yield from filter(None, [run.review])
