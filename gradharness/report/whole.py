"""All that is known of one finding, for a terminal."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gradharness.core.finding import Finding
from gradharness.core.result import Remarks
from gradharness.core.text import counted
from gradharness.report import advice
from gradharness.report.grouped import Group
from gradharness.repro import prove
from gradharness.store.presence import presence
from gradharness.store.run import Run


def lines(group: Group, run: Run, script: str, folder: Path) -> Iterator[str]:
    finding = group.first
    known, remarks = finding.known, finding.outcome.remarks or Remarks()
    yield f"{finding.id}  {finding.title}"
    standing = [finding.severity, known.label, finding.state, group.folded]
    facts = [
        ", ".join(filter(None, standing)),
        *advice.facts(finding, run),
        *_negatives(finding),
        *(f"evidence: {text}" for text in [known.evidence] if text),
        *(f"searched: {text}" for text in [known.searched] if text),
        f"met in {counted(len(group.cases), 'case')}",
        *(f"torch {torch}: {seen}" for _, torch, seen in presence(run, group.sightings).rows),
    ]
    yield from (f"  {fact}" for fact in facts)
    yield from _section("Repro", [prove.instead(finding, run, folder), script])
    yield from _section("It prints", [finding.repro.output])
    yield from _section("Warnings", remarks.warnings)
    yield from _section("Traceback", [finding.raised.traceback] if finding.raised else [])
    yield from _section("As captured", remarks.graphs)
    names = (f"{finding.id}.py", f"{finding.id}.md", f"tests/{finding.id}.py")
    files = (folder / "repros" / name for name in names)
    yield from _section("Files", [str(file) for file in files if file.exists()])


def _negatives(finding: Finding) -> Iterator[str]:
    """A summary leaves these out. Here, what was not found is told from what was not sought."""
    found = finding.diagnosis
    if not found.warned:
        yield "warnings: not recorded" if found.warned is None else "the compiler gave no warning"
    if not found.tried_on:
        yield "other runners and settings: not tried"
        return
    place = f"torch {found.tried_on}" + ", with its known entry's example" * found.stored
    if not found.hits:
        yield f"also hits: no runner that is built on it ({place})"
    if not found.goes_away_with:
        yield f"goes away with: none of the settings tried ({place})"


def _section(title: str, texts: Iterable[str]) -> Iterator[str]:
    if body := [line for text in texts if text for line in text.rstrip("\n").split("\n")]:
        yield from ("", title, *(f"  {line}".rstrip() for line in body))
