"""Writes a run's reports into its folder."""

from __future__ import annotations

import functools
import importlib
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from gradharness.core.result import Status
from gradharness.report.grouped import groups
from gradharness.report.verdict import TRACEBACKS, judge
from gradharness.repro import prove, script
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

    output = folder.Output(out)
    print(terminal.summary(run, write_reports(run, out, output), out, output.notes))
    return judge(run).exit_status


def write_reports(run: Run, out: Path, output: folder.Output | None = None) -> Tables:
    # Imported here, so that no worker waits for pandas before it starts.
    from gradharness.report import ci, page, tables
    from gradharness.repro.draft import draft

    files, built, scripts, drafts = output or folder.Output(out), tables.build(run), {}, {}

    def write(name: str, text: str) -> None:
        files.write(name, text.encode(errors="backslashreplace"))

    for name, data in tables.as_csv(built):
        files.write(name, data)
    (out / "repros").mkdir(exist_ok=True)
    for finding in (group.first for group in groups(run) if group.first.has_repro):
        text = finding.repro.script or script.script(finding.smallest, run)
        if warning := prove.instead(finding, run, out):
            text = f"{script.comment(warning)}\n{text}"
            file, is_absent = prove.case_file(finding, out)
            if is_absent:
                write(f"repros/{file.name}", prove.case_text(finding.to_run_again.witness))
        scripts[finding.id], drafts[finding.id] = text, draft(finding, run, text, warning)
        write(f"repros/{finding.id}.py", text)
        write(f"repros/{finding.id}.md", drafts[finding.id])
        if finding.repro.test:
            # In a folder of its own, since every script beside the drafts is taken for a repro.
            write(f"repros/tests/{finding.id}.py", finding.repro.test)
    if failed := [r for r in run.ordered_results if r.outcome.status is Status.INTERNAL]:
        told = (
            f"{r.case} on {' '.join(r.target)}: {r.outcome.detail}\n{r.outcome.traceback}"
            for r in failed
        )
        write(TRACEBACKS, "\n\n".join(told))
    write("index.html", page.render(run, built, scripts, drafts, out))
    write("summary.md", ci.markdown(run, built))
    write("junit.xml", ci.junit(run))
    files.finish(run.header, versions=run.versions, complete=not run.shortfalls)
    return built
