"""The summary that ends a run: what ran, what was found, what did not run and why."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gradharness.core.result import FAILING, Status
from gradharness.core.runner_specs import as_the_user_named_it
from gradharness.core.text import counted
from gradharness.report import advice, checked
from gradharness.report.gaps import gaps, scope
from gradharness.report.grouped import Group, groups, sections
from gradharness.report.operators import operators
from gradharness.report.overview import environments, status_counts, warnings
from gradharness.report.resuming import resume_command
from gradharness.report.tables import Tables
from gradharness.report.verdict import judge
from gradharness.repro.prove import instead
from gradharness.store.presence import presence
from gradharness.store.run import Run

_MOST_LINES = 10
_MOST_FINDINGS = 60
_MOST_OPERATORS = 6


def summary(run: Run, tables: Tables, folder: Path, notes: Sequence[str] = ()) -> str:
    return advice.as_text(_lines(run, tables, folder, notes)).lstrip("\n")


def _lines(run: Run, tables: Tables, folder: Path, notes: Sequence[str]) -> Iterator[str]:
    found = groups(run)
    own = [g for g in found if g.first.fails_run and g.is_own and not g.joined_to][:_MOST_LINES]
    if run.header.arguments.watched:
        # A model's author wants the harm first, and has no use for a table of compilers.
        yield from _described(run, own)
        shown = {name for group in own for name in (group.first.id, *group.joined)}
        yield from _findings(run, [group for group in found if group.first.id not in shown])
        yield from _section("Checked", _checked_lines(run), most=6 * _MOST_LINES)
    else:
        yield from _overview(run, tables)
    broken = {r.outcome.detail for r in run.results.values() if r.outcome.status is Status.INVALID}
    yield from _section("Broken case files", sorted(broken))
    yield from _section("Not tested", [*scope(run), *_gap_lines(run)], most=3 * _MOST_LINES)
    yield from _section("Notes", [*notes, *warnings(run)])
    if not run.header.arguments.watched:
        yield from _findings(run, found)
        yield from _described(run, own)
    failed = [f"{g.first.id}: {why}" for g in found if (why := instead(g.first, run, folder))]
    yield from _section("Repros", failed)
    yield from _section(
        "MISSING from this report", run.shortfalls if run.review or run.damaged else []
    )
    lost = run.review.lost_coverage if run.review else []
    lost_lines = [
        f"{case} on {as_the_user_named_it(' '.join(target))}: {status}"
        for case, *target, status in lost
    ]
    yield from _section("Lost coverage", lost_lines)
    verdict = judge(run)
    yield ""
    if command := resume_command(run):
        yield f"To go on: {command}"
    yield f"Report: {folder / 'index.html'}"
    yield f"Exit {verdict.exit_status}: {'; '.join(verdict.reasons)}"


def _overview(run: Run, tables: Tables) -> Iterator[str]:
    devices = ", ".join(dict.fromkeys(info.target.device for info in run.asked))
    where = f" on {devices}" * bool(devices)
    yield f"{counted(len(run.cases), 'case')}, {counted(len(run.results), 'result')}{where}"
    yield from environments(run)
    if run.results:
        yield ""
        yield from status_counts(run, tables).to_string().splitlines()


def _described(run: Run, found: list[Group]) -> Iterator[str]:
    for group in found:
        yield from ("", "-" * 80, advice.heading(group), *advice.describe(group, run))
    if found:
        yield "-" * 80


def _findings(run: Run, found: list[Group]) -> Iterator[str]:
    by_state, folded = sections(found)
    for state, listed in by_state.items():
        lines = [_finding_line(run, group) for group in listed]
        most = max(_MOST_FINDINGS, sum(group.must_show for group in listed))
        yield from _section(f"{state.capitalize()} findings ({len(lines)})", lines, most)
    lines = []
    for reason, count in Counter(group.folded for group in folded).most_common():
        failing = [group for group in folded if group.folded == reason and group.must_show]
        lines.append(f"{reason}: {count:,}" + f", {len(failing):,} of them new" * bool(failing))
        lines += (f"  {_finding_line(run, group)}" for group in failing)
    yield from _section(f"Folded findings ({len(folded)})", lines, len(lines))


def _finding_line(run: Run, group: Group) -> str:
    finding, versions = group.first, presence(run, group.sightings).summary
    line = f"{finding.id}  {finding.severity:<8}  {finding.known.label:<10}  "
    line += finding.heading
    line += f" ({versions})" if versions else ""
    line += f" (also {', '.join(group.joined)})" if group.joined else ""
    if names := operators(run, group):
        shown = ", ".join(names[:_MOST_OPERATORS]) + ", ..." * (len(names) > _MOST_OPERATORS)
        line += f" [{counted(len(names), 'operator')}: {shown}]"
    return line


def _checked_lines(run: Run) -> list[str]:
    """For each thing that a watched program compiled, how far its verdict reaches."""
    results = run.ordered_results
    # What differs comes first, since the list is cut short.
    results.sort(key=lambda result: result.outcome.status not in FAILING)
    return [
        line
        for result in results
        for line in (
            f"{result.case}: {result.outcome.status}",
            *(f"  {sentence}" for sentence in checked.sentences(result.outcome)),
        )
    ]


def _gap_lines(run: Run) -> list[str]:
    return [
        f"{', '.join(run.name(target) for target in gap.targets)}: "
        f"{counted(gap.cases, 'case')} {gap.status}: "
        # The operators that were skipped are named, by the dozen.
        + (textwrap.shorten(gap.reason, 140) if gap.status == "left out" else gap.reason)
        for gap in gaps(run)
        if gap.status != Status.INVALID
    ]


def _section(title: str, lines: Sequence[str], most: int = _MOST_LINES) -> Iterator[str]:
    if lines:
        yield from ("", title, *(f"  {line}" for line in lines[:most]))
        if len(lines) > most:
            yield f"  and {len(lines) - most:,} more, in the report"
