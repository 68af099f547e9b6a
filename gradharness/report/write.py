"""Writes a run's reports into its folder."""

from __future__ import annotations

import functools
import importlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from gradharness.core.finding import Finding
from gradharness.report.grouped import groups
from gradharness.report.verdict import judge
from gradharness.repro import prove, script, subject
from gradharness.store import folder
from gradharness.store.run import Run

if TYPE_CHECKING:
    from gradharness.report.tables import Tables


def prepare_reports() -> None:
    """Imports pandas and the rest now, while the controller only waits for its workers to start."""
    for_later = functools.partial(importlib.import_module, "gradharness.report.page")
    threading.Thread(target=for_later).start()


def conclude(run: Run, out: Path) -> int:
    """Writes the reports, prints the summary, and returns the exit status."""
    from gradharness.report import terminal

    print(terminal.summary(run, write_reports(run, out), out))
    return judge(run).exit_status


def write_reports(run: Run, out: Path) -> Tables:
    # Imported here, so that no worker waits for pandas before it starts.
    from gradharness.report import ci, page, tables

    built = tables.build(run)
    tables.write_csv(built, out)
    (out / "repros").mkdir(exist_ok=True)
    scripts = {group.first.id: _write_repro(group.first, run, out) for group in groups(run)}
    _write(out / "index.html", page.render(run, built, scripts, out))
    _write(out / "summary.md", ci.markdown(run, built))
    _write(out / "junit.xml", ci.junit(run))
    whole = not run.shortfalls
    folder.write_header(out, run.header, versions=run.versions, complete=whole)
    return built


def _write_repro(finding: Finding, run: Run, out: Path) -> str:
    from gradharness.repro.draft import draft

    text = finding.repro.script or script.script(finding, run)
    if warning := prove.instead(finding, run, out):
        text = f"{script.comment(warning)}\n{text}"
        file, is_absent = prove.case_file(finding, out)
        if is_absent:
            _write(file, subject.located(finding.witness))
    _write(out / "repros" / f"{finding.id}.py", text)
    _write(out / "repros" / f"{finding.id}.md", draft(finding, run, text, warning))
    return text


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
