"""Explains a watched program's findings by running its saved calls in workers, within a budget."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from gradharness.core.case import Case
from gradharness.core.finding import Finding, Smaller
from gradharness.core.request import Resources
from gradharness.core.result import Outcome, Status, Target
from gradharness.execute import schedule
from gradharness.execute.engine import Engine
from gradharness.execute.pool import Pool
from gradharness.repro.prove import prove
from gradharness.store.journal import Journal
from gradharness.store.known import Entry
from gradharness.triage import labels
from gradharness.triage.confirm import confirm
from gradharness.triage.diagnose import diagnose_new
from gradharness.triage.grouping import Fault
from gradharness.triage.ladder import blame
from gradharness.triage.locate import locate, standing_alone
from gradharness.triage.remedy import advise, recognise

OUT_OF_RUNS = "the budget of --narrow ran out"
_NEEDS_DATA = "it shows only with the program's own weights or inputs, which --keep-data keeps"


class OutOfRuns(Exception):
    pass


class Budgeted(Engine):
    """Counts the runs of saved calls, each of which compiles the model again."""

    def __init__(self, resources: Resources, pool: Pool, runs: int) -> None:
        super().__init__(resources, pool)
        self._left = threading.Semaphore(runs)

    def _attempt(self, case: Case, target: Target, fresh: bool) -> Outcome:
        if case.watched and not self._left.acquire(blocking=False):
            raise OutOfRuns
        return super()._attempt(case, target, fresh)


def without_repro(finding: Finding, why: str) -> Finding:
    return replace(finding, witness=replace(finding.witness, omitted=(why,)))


def explained(
    engine: Engine, journal: Journal, finding: Finding, saved: Case, entries: Sequence[Entry]
) -> Finding:
    """It keeps its id, its mismatch and its severity, whatever the replay shows."""
    run, evaluate = journal.run, engine.evaluate
    outcome = evaluate(saved, finding.target)
    shown = next((m for m in outcome.mismatches if m.symptom == finding.symptom), None)
    if shown is None:
        gave = outcome.status if outcome.status is Status.AGREE else outcome.detail
        why = f"that call by itself does not show it in a new process ({gave})"
        return without_repro(finding, why)
    fault = Fault(saved, shown.call, shown.symptom, blame(evaluate, saved, finding.target, shown))
    replayed = confirm(evaluate, evaluate, fault, [])
    assert replayed is not None
    replayed = replace(replayed, id=finding.id, state=finding.state, worse=finding.worse)
    schedule.describe(engine, journal, [replayed.target])
    try:  # each step that ends is kept
        replayed = labels.labelled(standing_alone(evaluate, replayed), entries, run)
        (replayed,) = locate(engine, run, [replayed])
        (replayed,) = advise(engine, run, [replayed], entries)
        (replayed,) = diagnose_new(engine, [replayed], ())
        (replayed,) = recognise(engine, run, [replayed], entries)
    except OutOfRuns:
        replayed = replace(replayed, minimal=False)
    whole = Smaller(replayed.witness, replayed.outcome, replayed.mismatch)
    smaller: Smaller | None = replayed.location.smaller or whole
    if smaller and smaller.witness.watched and not run.header.arguments.keep_data:
        finding, smaller = without_repro(finding, _NEEDS_DATA), None
    finding = replace(
        replayed,
        **{name: getattr(finding, name) for name in _AS_IT_HAPPENED},
        outcome=replace(finding.outcome, remarks=replayed.outcome.remarks),
        location=replace(replayed.location, smaller=smaller),
        size=(),  # which would hold the saved call's source
    )
    return prove(engine, run, [finding])[0] if smaller else finding


_AS_IT_HAPPENED = ("title", "severity", "witness", "mismatch", "members")
