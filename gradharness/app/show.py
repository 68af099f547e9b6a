"""`gradharness show`: one finding whole, and diagnosed now if that is asked for."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.app import witnesses
from gradharness.core.finding import Finding
from gradharness.core.text import printable
from gradharness.report import advice, whole
from gradharness.report.grouped import groups
from gradharness.repro import prove
from gradharness.repro.draft import draft
from gradharness.repro.script import script
from gradharness.store import journal
from gradharness.store.run import Run
from gradharness.triage.diagnose import as_heard, diagnose
from gradharness.triage.fate import Fate, fate


def show(typed: str, folder: Path, pythons: Sequence[str], may_run: bool, as_draft: bool) -> None:
    run = journal.read(folder)
    identity = witnesses.with_id(run, typed, folder)
    group = next(group for group in groups(run) if group.first.id == identity)
    finding = group.first
    if may_run:
        finding = _diagnosed(run, finding, pythons)
    group = replace(group, sightings=[finding, *group.sightings[1:]])
    text = finding.repro.script or (script(finding, run) if finding.has_repro else "")
    if as_draft:
        lines = draft(finding, run, text, prove.instead(finding, run, folder)).split("\n")
    else:
        lines = list(whole.lines(group, run, text, folder))
    print(advice.as_text(lines).rstrip())


def _diagnosed(run: Run, finding: Finding, pythons: Sequence[str]) -> Finding:
    with witnesses.engine_for(run, [finding.to_run_again], pythons) as (engine, (here,)):
        print("Running its witness with other runners and settings...", file=sys.stderr, flush=True)
        outcome = engine.evaluate_fresh(here.witness, here.target)
        if (found := fate(here, outcome)) is not Fate.PRESENT:
            _note(f"its witness is now {found} ({outcome.status}: {outcome.detail})")
            return finding
        here = diagnose(
            engine, as_heard(replace(here, outcome=outcome)), run.header.arguments.runners
        )
    if finding.outcome.remarks:
        return replace(finding, diagnosis=replace(here.diagnosis, warned=finding.diagnosis.warned))
    # An earlier release's run has no warnings, graphs or tracebacks.
    heard = replace(finding.outcome, remarks=outcome.remarks)
    return replace(finding, diagnosis=here.diagnosis, outcome=heard)


def _note(cause: str) -> None:
    print(printable(f"Note: {cause}. So this is only what the run stored."), file=sys.stderr)
