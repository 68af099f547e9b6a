"""All that is known of one finding, for a terminal."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gradharness.core.result import Remarks
from gradharness.core.text import counted
from gradharness.report import advice
from gradharness.report.grouped import Group
from gradharness.repro import prove
from gradharness.store.presence import presence
from gradharness.store.run import Run


def lines(group: Group, run: Run, script: str, folder: Path) -> Iterator[str]:
    finding = group.first
    remarks, said = finding.outcome.remarks or Remarks(), group.account(run)
    yield advice.heading(group)
    yield from advice.account_lines(said)
    yield from advice.fact_lines(said.details)
    versions = presence(run, group.sightings).rows
    yield from (f"On torch {torch}: {seen}" for _, torch, seen in versions)
    standing = ", ".join(filter(None, [finding.state, finding.known.label, group.folded]))
    yield f"In this run: {standing}; seen in {counted(len(group.cases), 'case')}"
    yield from _section("The small program that matched its known entry", [finding.location.twin])
    yield from _section("Repro", [prove.instead(finding, run, folder), script])
    yield from _section("It prints", [finding.repro.output])
    yield from _section("Warnings", remarks.warnings)
    yield from _section("Traceback", [finding.raised.traceback] if finding.raised else [])
    yield from _section("As captured", remarks.graphs)
    names = (f"{finding.id}.py", f"{finding.id}.md", f"tests/{finding.id}.py")
    files = (folder / "repros" / name for name in names)
    yield from _section("Files", [str(file) for file in files if file.exists()])


def _section(title: str, texts: Iterable[str]) -> Iterator[str]:
    if body := [line for text in texts if text for line in text.rstrip("\n").split("\n")]:
        yield from ("", title, *(f"  {line}".rstrip() for line in body))
