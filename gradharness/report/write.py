"""Writes a run's reports into its folder."""

from __future__ import annotations

from pathlib import Path

from gradharness import folder
from gradharness.record import Run
from gradharness.report import page, tables
from gradharness.triage import repro


def write_reports(run: Run, out: Path) -> tables.Tables:
    built = tables.build(run)
    tables.write_csv(built, out)
    (out / "repros").mkdir(exist_ok=True)
    scripts = {}
    for finding in (group.first for group in tables.groups(run)):
        scripts[finding.id] = repro.script(finding, run)
        _write(out / "repros" / f"{finding.id}.py", scripts[finding.id])
        _write(out / "repros" / f"{finding.id}.md", repro.draft(finding, run))
    _write(out / "index.html", page.render(run, built, scripts))
    folder.write_header(out, run.header | {"versions": run.versions, "complete": bool(run.review)})
    return built


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
