"""Explains a watched program's findings by running its saved calls in workers, within a budget."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from gradharness.app import explain
from gradharness.core.case import Case, WatchedCase
from gradharness.core.finding import Finding, Smaller
from gradharness.core.request import Resources
from gradharness.core.result import Outcome, Status, Target
from gradharness.core.task import Compare, ListParts, Task
from gradharness.execute import schedule
from gradharness.execute.engine import Engine
from gradharness.execute.pool import Pool
from gradharness.repro.prove import prove
from gradharness.store.journal import Journal
from gradharness.store.known import Entry
from gradharness.triage import harm, labels, symptoms
from gradharness.triage.confirm import confirm
from gradharness.triage.diagnose import as_heard
from gradharness.triage.locate import standing_alone
from gradharness.triage.witness import blamed

OUT_OF_RUNS = "the budget of --narrow ran out"
_NEEDS_DATA = "it shows only with the program's own weights or inputs, which --keep-data keeps"


class OutOfRuns(Exception):
    pass


class Budgeted(Engine):
    """Counts the runs of saved calls, each of which compiles the model again."""

    def __init__(self, resources: Resources, pool: Pool, runs: int) -> None:
        super().__init__(resources, pool)
        self._left = threading.Semaphore(runs)

    def _attempt(self, task: Task, target: Target, fresh: bool) -> Outcome:
        is_saved_call = isinstance(task, Compare | ListParts) and isinstance(task.case, WatchedCase)
        if is_saved_call and not self._left.acquire(blocking=False):
            raise OutOfRuns
        return super()._attempt(task, target, fresh)


def without_repro(finding: Finding, why: str) -> Finding:
    assert isinstance(finding.witness, WatchedCase)
    return replace(finding, witness=replace(finding.witness, omitted=(why,)))


def explained(
    engine: Engine, journal: Journal, finding: Finding, saved: Case, entries: Sequence[Entry]
) -> Finding:
    """It keeps its id and its mismatch, whatever the replay shows."""
    run, evaluate = journal.run, engine.evaluate
    outcome = evaluate(saved, finding.target)
    shown = next((m for m in outcome.mismatches if m.symptom == finding.symptom), None)
    if shown is None:
        gave = outcome.status if outcome.status is Status.AGREE else outcome.detail
        why = f"that call by itself does not show it in a new process ({gave})"
        return without_repro(finding, why)
    replayed = confirm(evaluate, evaluate, blamed(evaluate, saved, finding.target, outcome, shown))
    assert replayed is not None
    replayed = replace(replayed, id=finding.id, state=finding.state, worse=finding.worse)
    schedule.describe(engine, journal, [replayed.target])
    try:  # each step that ends is kept
        replayed = labels.labelled(standing_alone(engine, replayed), entries, run)
        for step in explain.steps(engine, run, as_heard(replayed), entries):
            replayed = step
    except OutOfRuns:
        replayed = replace(replayed, minimal=False)
    whole = Smaller(replayed.witness, replayed.outcome, replayed.mismatch)
    smaller: Smaller | None = replayed.location.smaller or whole
    if smaller and isinstance(smaller.witness, WatchedCase) and not run.header.arguments.keep_data:
        finding, smaller = without_repro(finding, _NEEDS_DATA), None
    finding = replace(
        replayed,
        **{name: getattr(finding, name) for name in _AS_IT_HAPPENED},
        outcome=replace(finding.outcome, remarks=replayed.outcome.remarks),
        location=replace(replayed.location, smaller=smaller),
        size=(),  # which would hold the saved call's source
        consequences=tuple(
            m for m in outcome.mismatches if symptoms.causes(m.symptom, [finding.symptom])
        ),
    )
    finding = harm.rated(finding, run)
    return prove(engine, run, finding) if smaller else finding


_AS_IT_HAPPENED = ("title", "severity", "witness", "mismatch", "members")
