"""Writes a run's reports into its folder."""

from __future__ import annotations

import functools
import importlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from gradharness.report.grouped import groups
from gradharness.report.verdict import judge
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
    from gradharness.repro import script as repro

    built = tables.build(run)
    tables.write_csv(built, out)
    (out / "repros").mkdir(exist_ok=True)
    scripts = {}
    for finding in (group.first for group in groups(run)):
        scripts[finding.id] = repro.script(finding, run)
        _write(out / "repros" / f"{finding.id}.py", scripts[finding.id])
        _write(out / "repros" / f"{finding.id}.md", repro.draft(finding, run))
    _write(out / "index.html", page.render(run, built, scripts))
    _write(out / "summary.md", ci.markdown(run, built))
    _write(out / "junit.xml", ci.junit(run))
    whole = not run.shortfalls
    folder.write_header(out, run.header | {"versions": run.versions, "complete": whole})
    return built


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
