"""A run from end to end: collect, execute, triage, report."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from gradharness import __version__, folder, interrupts, runner_names
from gradharness.collect import collect, curated_folder
from gradharness.execute import journal as journals
from gradharness.execute import schedule
from gradharness.execute.engine import Engine, Resources
from gradharness.generate.suites import Suite
from gradharness.report import terminal
from gradharness.report.verdict import judge
from gradharness.report.write import write_reports
from gradharness.request import Request
from gradharness.result import Target
from gradharness.triage import baseline as baselines
from gradharness.triage import known, review
from gradharness.triage.find import find
from gradharness.triage.grouping import ID_SCHEME


def run(request: Request) -> int:
    """Returns the exit status. All input is checked before an earlier run's folder is touched."""
    folder.check_run_folder(request.out)
    suite = collect(request.paths, request.suite, request.fuzz, request.seed)
    baseline = baselines.load(request.baseline) if request.baseline else None
    known_files = (*request.known, curated_folder() / "known.toml")
    entries = [entry for path in known_files for entry in known.load(path)]

    with Engine(Resources(request.jobs, request.timeout, request.memory)) as engine:
        engine.add_environments(request.pythons)
        with folder.open_run(request.out, _header(request, suite)) as journal:
            try:
                schedule.execute(engine, journal, suite, _targets(request, engine))
                _triage(engine, journal, baseline, entries)
            except KeyboardInterrupt:
                pass  # the journal lacks its last entry, which is how the report knows
            finally:
                interrupts.ignore()
                engine.close()
                tables = write_reports(journal.run, request.out)

    print(terminal.summary(journal.run, tables, request.out))
    return judge(journal.run).exit_status


def _triage(
    engine: Engine,
    journal: journals.Journal,
    baseline: baselines.Baseline | None,
    entries: list[known.Entry],
) -> None:
    findings = find(engine, journal)
    unmet: list[list[str]] = []
    if baseline is not None:
        findings, unmet = review.against_baseline(engine, journal.run, findings, baseline)
    schedule.describe(engine, journal, {f.target for f in findings} - journal.run.targets.keys())
    for finding in review.labelled(journal.run, findings, entries):
        journal.add(finding)
    journal.add(review.conclude(journal.run, baseline, unmet, entries))


def _targets(request: Request, engine: Engine) -> list[Target]:
    variants = runner_names.SUITE_VARIANTS if request.suite in ("standard", "deep") else ()
    return [
        Target(runner, device, env)
        for env in engine.environments
        for device in request.devices or ["cpu"]
        for runner in request.runners or (*runner_names.DEFAULT, *variants)
    ]


def _header(request: Request, suite: Suite) -> dict[str, Any]:
    cases = json.dumps([(case.id, case.source) for case in suite.cases])
    return {
        "gradharness": __version__,
        "format": journals.FORMAT,
        "id_scheme": ID_SCHEME,
        "started": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "folder": os.getcwd(),
        "arguments": json.loads(json.dumps(asdict(request), default=str)),
        "seed": request.seed,
        "suite_hash": hashlib.sha256(cases.encode()).hexdigest(),
    }
