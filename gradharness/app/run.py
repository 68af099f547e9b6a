"""A run from end to end: collect, execute, triage, report."""

import functools
import hashlib
import json
import math
import os
import time
import traceback
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from gradharness import __version__
from gradharness.app import interrupts
from gradharness.app.news import News
from gradharness.collect.cases import requested
from gradharness.core import runner_names
from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.core.result import Evaluation, Target
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.execute import resume, schedule
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores
from gradharness.grammar.suites import Suite, compiles_itself
from gradharness.report.verdict import TRACEBACKS
from gradharness.report.write import conclude, prepare_reports
from gradharness.repro.prove import prove
from gradharness.store import folder
from gradharness.store import journal as journals
from gradharness.store.run import Header
from gradharness.triage import review
from gradharness.triage.diagnose import diagnose_new
from gradharness.triage.find import find
from gradharness.triage.grouping import ID_SCHEME
from gradharness.triage.locate import locate
from gradharness.triage.recall import Recall, joined
from gradharness.triage.remedy import advise, recognise
from gradharness.triage.review import Expectations

# Of `--minutes`. The rest is for the cases that are under way, their triage, and the reports.
_STARTING_SHARE = 0.9


def run(request: Request) -> int:
    """Returns the exit status. All input is checked before an earlier run's folder is touched."""
    deadline = time.monotonic() + _STARTING_SHARE * 60 * (request.minutes or math.inf)
    folder.check_run_folder(request.out)
    suite = requested(request)
    expected = Expectations.load(request.baseline, request.known, request.accept_spread)
    # To run the witnesses of all that a short run does not meet could take the whole of its time.
    expected = replace(expected, seeks_fixed=not request.minutes)
    with _engine(request) as engine:
        prepare_reports()
        engine.add_environments(request.pythons)
        made = header(request, suite.cases, expected, engine.environments)
        may_resume = functools.partial(resume.check, header=made, suite=suite, engine=engine)
        with folder.open_run(request.out, made, may_resume if request.resume else None) as journal:
            try:
                _recall(engine, journal, request)
                carry_out(request, suite, expected, engine, journal, deadline)
            except KeyboardInterrupt:
                pass  # the journal lacks its last entry, which is how the report knows
            except OSError as error:
                raise InputError(f"{error}. The results so far are kept for --resume.") from error
            except InputError:
                raise
            except Exception as error:
                (request.out / TRACEBACKS).write_text(
                    traceback.format_exc(), encoding="utf-8", errors="replace"
                )
                raise InputError(
                    f"gradharness failed: {error!r}. The traceback is in {TRACEBACKS} in "
                    f"{request.out}, and the results so far are kept for --resume."
                ) from error
            finally:
                interrupts.ignore()
                engine.close()
            journal.check_present()
            return conclude(journal.run, request.out)


def carry_out(
    request: Request,
    suite: Suite,
    expected: Expectations,
    engine: Engine,
    journal: journals.Journal,
    deadline: float = math.inf,
) -> None:
    engine.listener = journal.add
    work = schedule.plan(engine, journal, suite, _targets(request, suite, engine))
    recall = Recall(engine, expected.baseline)
    news = News(engine, journal, expected, recall)
    if request.minutes:  # what an interrupted run has left untriaged takes from the time too
        list(engine.map(news.hear, list(journal.run.results.values())))
    schedule.execute(engine, journal, work, news.hear, deadline)
    recalled = recall.of_run(journal.run)
    triaged = locate(engine, journal.run, find(engine, journal, news.explained, but=recalled))
    findings = joined(triaged, recalled)
    findings, unmet = review.against_baseline(engine, journal.run, findings, expected)
    described = {f.target for f in (*findings, *unmet)} - journal.run.targets.keys()
    schedule.describe(engine, journal, sorted(described))
    findings = review.gated(journal.run, review.labelled(journal.run, findings, expected), expected)
    findings = advise(engine, journal.run, findings, expected.entries)
    findings = diagnose_new(engine, findings, request.runners)
    findings = recognise(engine, journal.run, findings, expected.entries)
    if journal.is_kept:  # without a folder, no repro is handed out
        fresh = {(finding.id, finding.target) for finding in triaged}
        findings = prove(engine, journal.run, findings, lambda f: (f.id, f.target) in fresh)
    for finding in findings:
        journal.add(finding)
    concluded = review.conclude(journal.run, expected, unmet)
    journal.add(replace(concluded, not_run=schedule.not_run(journal.run, work)))


def header(
    request: Request, cases: Iterable[Case], expected: Expectations, environments: Iterable[str]
) -> Header:
    text = json.dumps([(case.id, case.source + case.dependencies) for case in cases])
    return Header(
        gradharness=__version__,
        format=journals.FORMAT,
        id_scheme=ID_SCHEME,
        started=datetime.now(UTC).strftime(journals.STARTED),
        folder=os.getcwd(),
        arguments=request,
        seed=request.seed,
        suite_hash=hashlib.sha256(text.encode()).hexdigest(),
        environments=list(environments),
        baseline_hash=expected.baseline.digest if expected.baseline else "",
    )


def _engine(request: Request) -> Engine:
    if request.engine == "ray":
        from gradharness.execute.cluster import RayPool

        pool = RayPool(request)
        return Engine(replace(request.resources, jobs=pool.jobs), pool)
    return Engine(replace(request.resources, jobs=request.jobs or cores()))


def _recall(engine: Engine, journal: journals.Journal, request: Request) -> None:
    """Turns all that a resumed run has done into look-ups."""
    if run := request.resume and journal.run:
        engine.remember(
            Evaluation(run.cases[result.case].digest, result.target, False, result.outcome)
            for result in run.results.values()
        )
        engine.remember(journals.evaluations(request.out))


def _targets(request: Request, suite: Suite, engine: Engine) -> list[Target]:
    theirs = (AS_COMPILED,) * any(map(compiles_itself, suite.cases))
    return [
        Target(runner, device, env)
        for env in engine.environments
        for device in request.devices or ["cpu"]
        for runner in request.runners or runner_names.defaults(request.suite, device) + theirs
    ]
