"""The summary that ends a run: what ran, what was found, what did not run and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from gradharness.finding import State
from gradharness.record import Run
from gradharness.report.gaps import gaps
from gradharness.report.tables import Tables, groups
from gradharness.report.verdict import counted, judge
from gradharness.result import Status, Target

_MOST_LINES = 10
_MOST_FINDINGS = 60


def status_counts(run: Run, tables: Tables) -> pd.DataFrame:
    """A row for each target, and a column for each status that occurs."""
    counts = tables.results.value_counts(["runner", "device", "env", "status"]).to_dict()
    statuses = [status for status in reversed(Status) if tables.results["status"].eq(status).any()]
    rows = [[counts.get((*info.target, s), 0) for s in statuses] for info in run.asked]
    index = [target_name(run, info.target) for info in run.asked]
    return pd.DataFrame(rows, index=index, columns=list(map(str, statuses)))


def target_name(run: Run, target: Target) -> str:
    """The runner, with the device and the environment only if the run has several."""
    parts = zip(
        target[1:], zip(*(info.target[1:] for info in run.asked), strict=True), strict=False
    )
    return " ".join([target.runner, *(part for part, every in parts if len(set(every)) > 1)])


def environments(run: Run) -> list[str]:
    return [
        f"{env}: {', '.join(f'{name} {version}' for name, version in libraries.items())}"
        for env, libraries in run.versions.items()
    ]


def warnings(run: Run) -> list[str]:
    found = list(run.review.warnings) if run.review else []
    raising = {
        result.case: result.outcome.eager_error
        for result in run.results.values()
        if result.outcome.eager_error and run.cases[result.case].origin == "user"
    }
    found += [f"eager itself raises in {case}: {error}" for case, error in sorted(raising.items())]
    found += [
        f"known difference {name!r} in {file} no longer matches anything"
        for name, file in (run.review.stale if run.review else ())
    ]
    shims = dict.fromkeys(
        f"patched in {info.target.env}: {shim}"
        for info in run.targets.values()
        for shim in info.shims
    )
    return [*found, *shims]


def summary(run: Run, tables: Tables, folder: Path) -> str:
    lines = list(_lines(run, tables, folder))
    # Case names and error messages must not be able to send escape codes to a terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _lines(run: Run, tables: Tables, folder: Path) -> Iterator[str]:
    devices = ", ".join(dict.fromkeys(info.target.device for info in run.asked))
    yield f"{counted(len(run.cases), 'case')}, {counted(len(run.results), 'result')} on {devices}"
    yield from environments(run)
    if run.results:
        yield ""
        yield from status_counts(run, tables).to_string().splitlines()
    broken = {r.outcome.detail for r in run.results.values() if r.outcome.status is Status.INVALID}
    yield from _section("Broken case files", sorted(broken))
    yield from _section("Not tested", _gap_lines(run), most=3 * _MOST_LINES)
    yield from _section("Notes", warnings(run))
    for state in reversed(State):
        listed = [
            f"{f.id}  {f.severity:<8}  {f.known.label:<8}  {f.title}"
            for f in (group.first for group in groups(run))
            if f.state is state
        ]
        yield from _section(
            f"{state.capitalize()} findings ({len(listed)})", listed, _MOST_FINDINGS
        )
    lost = run.review.lost_coverage if run.review else []
    lost_lines = [f"{case} on {' '.join(target)}: {status}" for case, *target, status in lost]
    yield from _section("Lost coverage", lost_lines)
    verdict = judge(run)
    yield ""
    yield f"Report: {folder / 'index.html'}"
    yield f"Exit {verdict.exit_status}: {'; '.join(verdict.reasons)}"


def _gap_lines(run: Run) -> list[str]:
    return [
        f"{', '.join(target_name(run, target) for target in gap.targets)}: "
        f"{counted(gap.cases, 'case')} {gap.status}: {gap.reason}"
        for gap in gaps(run)
        if gap.status != Status.INVALID
    ]


def _section(title: str, lines: Sequence[str], most: int = _MOST_LINES) -> Iterator[str]:
    if lines:
        yield from ("", title, *(f"  {line}" for line in lines[:most]))
        if len(lines) > most:
            yield f"  and {len(lines) - most:,} more, in the report"
