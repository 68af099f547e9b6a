"""What a CI service shows: a Markdown summary and JUnit XML. Both fail as the exit status does."""

from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

from gradharness.core.finding import State
from gradharness.core.result import COMPARED
from gradharness.core.text import counted, in_markdown, markdown_table, printable, title_in_markdown
from gradharness.report import advice, overview
from gradharness.report.gaps import gaps, scope
from gradharness.report.grouped import Group, groups, sections
from gradharness.report.tables import Tables
from gradharness.report.verdict import judge, unexplained, unusable
from gradharness.store.presence import presence
from gradharness.store.run import Run

# GitHub refuses a job summary of more than 1 MiB.
_MOST_ROWS = 200
TITLE = "What happens"
_FINDING = ("Finding", "Severity", "Label", "Runner", TITLE, "Versions")


def markdown(run: Run, tables: Tables) -> str:
    verdict, counts = judge(run), overview.status_counts(run, tables)
    lines = [
        f"# gradharness: {in_markdown('; '.join(verdict.reasons))}",
        "",
        f"{counted(len(run.cases), 'case')}, {counted(len(run.results), 'result')}, "
        f"exit status {verdict.exit_status}. {in_markdown('; '.join(overview.environments(run)))}.",
    ]
    lines += (line for sentence in scope(run) for line in ("", title_in_markdown(sentence)))
    by_state, folded = sections(groups(run))
    for state, listed in by_state.items():
        lines += section(f"{state.capitalize()} findings", _FINDING, [_row(run, g) for g in listed])
    if folded:
        rows = [(*_row(run, group), group.first.state, group.folded) for group in folded]
        _, heading, *table = section("Folded findings", [*_FINDING, "State", "Why folded"], rows)
        shown = " open" * any(group.must_show for group in folded)
        lines += ["", heading, "", f"<details{shown}><summary>List</summary>", *table]
        lines += ["", "</details>"]
    lost = run.review.lost_coverage if run.review else []
    lines += section("Lost coverage", ["Case", "Runner", "Device", "Environment", "Status"], lost)
    untested = [(", ".join(map(run.name, gap.targets)), *gap[1:]) for gap in gaps(run)]
    lines += section("Not compared", ["Runners", "Status", "Why", "Cases each"], untested)
    lines += section("Results", ["Runner", *counts.columns], list(counts.itertuples()))
    return "\n".join(lines) + "\n"


def _row(run: Run, group: Group) -> tuple[str, ...]:
    f, versions = group.first, presence(run, group.sightings).summary
    return (
        ", ".join([f.id, *group.joined]),
        f.severity,
        f.known.label,
        f.compiler,
        f.title,
        versions,
    )


def junit(run: Run) -> str:
    """A test for each finding, runner's coverage and gap, and for the run being whole."""
    suite = ElementTree.Element("testsuite", name="gradharness")
    for group, name, verdict, lines in _tests(run):
        test = ElementTree.SubElement(suite, "testcase", classname=group, name=printable(name))
        if verdict:
            said = ElementTree.SubElement(test, verdict, message=printable(lines[0]))
            said.text = "\n".join(map(printable, lines))
    for key, path in [("tests", "*"), ("failures", "*/failure"), ("errors", "*/error")]:
        suite.set(key, str(len(suite.findall(path))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _tests(run: Run) -> Iterator[tuple[str, str, str, list[str]]]:
    problems = unusable(run) if run.review else run.shortfalls
    yield "run", "is whole and compared something", "error" * bool(problems), problems
    if loose := [f"{case} on {' '.join(target)}" for case, target in sorted(unexplained(run))]:
        yield "run", "has a finding for each mismatch", "failure", loose
    for each in groups(run):
        finding = each.first
        name = f"{finding.id} {finding.heading}"
        if finding.state is State.FIXED:
            yield "findings", name, "", []
        else:
            why = f"{finding.state}, {finding.known.label}: {finding.heading}"
            verdict = "failure" if finding.fails_run else "skipped"
            yield "findings", name, verdict, [why, *advice.describe(each, run)]
    compared = {r.target for r in run.results.values() if r.outcome.status in COMPARED}
    rows = run.review.lost_coverage if run.review else []
    for info in run.asked:
        name = " ".join(info.target)
        if lost := [f"{row[0]}: {row[-1]}" for row in rows if tuple(row[1:-1]) == info.target]:
            yield "coverage", name, "failure", [f"lost {counted(len(lost), 'case')}", *lost]
        elif info.target in compared:
            yield "coverage", name, "", []
        else:
            yield "coverage", name, "skipped", [info.problem or "it compared nothing"]
    for gap in gaps(run):
        name = f"{', '.join(map(run.name, gap.targets))}: {counted(gap.cases, 'case')} {gap.status}"
        yield "not compared", f"{name}: {gap.reason}", "skipped", [gap.reason]


def section(title: str, columns: Sequence[str], rows: Sequence[Iterable[object]]) -> list[str]:
    """A heading and a table, or nothing if there are no rows. Only a `TITLE` may hold code."""
    if not rows:
        return []
    more = ["", f"And {len(rows) - _MOST_ROWS:,} more, in the report."] * (len(rows) > _MOST_ROWS)
    cells = (map(_cell, columns, row) for row in rows[:_MOST_ROWS])
    table = markdown_table(columns, cells)
    return ["", f"## {title} ({len(rows):,})", "", *table, *more]


def _cell(column: str, value: object) -> str:
    return title_in_markdown(str(value)) if column == TITLE else in_markdown(value)
