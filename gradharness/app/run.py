"""A run from end to end: collect, execute, triage, report."""

import functools
import hashlib
import itertools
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
from gradharness.app.fuzz import Fuzzer
from gradharness.app.triage import Triage
from gradharness.collect.cases import requested
from gradharness.core import runner_names
from gradharness.core.case import Case, SourceCase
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
from gradharness.store import folder
from gradharness.store import journal as journals
from gradharness.store.run import Header
from gradharness.triage.identity import ID_SCHEME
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
    fuzzer, targets = Fuzzer(request), _targets(request, suite, engine)
    work = schedule.Work(engine, journal, suite, targets, len(fuzzer.numbers))
    triage = Triage(engine, journal, expected)
    if request.minutes:  # what an interrupted run has left untriaged takes from the time too
        list(engine.map(triage.hear, list(journal.run.results.values())))
    rounds = fuzzer.rounds(engine, deadline)
    later = itertools.takewhile(lambda _: work.can_run_drawn(), rounds)
    rounds = itertools.chain(itertools.islice(rounds, 1), later)
    schedule.execute(engine, journal, work, rounds, triage.hear, deadline)
    not_run = schedule.not_run(journal.run, work)
    journal.add(replace(triage.finish(), not_run=not_run))


def header(
    request: Request,
    cases: Iterable[Case],
    expected: Expectations,
    environments: Iterable[str],
) -> Header:
    text = json.dumps([(case.id, _text(case)) for case in cases])
    if request.drawn:
        text += repr((request.drawn, request.seed))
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


def _text(case: Case) -> str:
    return case.source + case.dependencies if isinstance(case, SourceCase) else case.source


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
        for runner in request.runners or runner_names.defaults(request.suite_name, device) + theirs
    ]
