"""Finds the known entry for a finding in a user's code, and tries that entry's workaround."""

from collections.abc import Sequence
from dataclasses import replace

from gradharness.collect import case_source
from gradharness.core.case import Case, SourceCase
from gradharness.core.finding import Change, Finding, State
from gradharness.core.result import COMPARED, Target
from gradharness.execute.engine import Engine
from gradharness.grammar.constructs import CONTEXTS
from gradharness.store.known import Entry
from gradharness.store.run import Run
from gradharness.triage import experiments, labels, simpler_faults
from gradharness.triage.causes import Causes
from gradharness.triage.confirm import finding_of, plainest
from gradharness.triage.ladder import Evaluate
from gradharness.triage.witness import Witness


def labelled_as_its_twin(
    evaluate: Evaluate, run: Run, finding: Finding, entries: Sequence[Entry]
) -> Finding:
    """A match by the words in a model is a guess. A tiny program that shows the same is better."""
    has_entries = any(e.is_built_in and e.runner == finding.target.runner for e in entries)
    # An entry of the user's, or one that names this very case, is no guess.
    own = (entry for entry in entries if entry.known == finding.known)
    if not has_entries or any(
        not e.is_built_in or labels.names(e, finding.witness.id) for e in own
    ):
        return finding
    small, location = finding.smallest, finding.location
    needed = {context.name for context in CONTEXTS if context.function == location.what}
    words = case_source.words(small.witness).union(
        needed, *(case_source.words_in(line.strip()) for _, line in location.excerpt)
    )
    witness = Witness.of(small.witness, small.outcome, small.mismatch, small.target)
    if (twin := simpler_faults.twin(evaluate, witness, words, needed)) is None:
        return finding
    twin = plainest(evaluate, Causes(evaluate).of_program(twin)[0])
    if twin.target not in run.targets:
        return finding
    like = finding_of(evaluate, twin, evaluate(twin.case, twin.target))
    like = labels.labelled(like, entries, run)
    if not like.known.name or like.state is State.REGRESSION:
        return finding
    return replace(
        finding,
        known=like.known,
        # Only a context that the fault was seen to need ties the twin to the code that ran.
        is_label_guessed=not needed,
        diagnosis=like.diagnosis,
        location=replace(location, twin=twin.case.source),
    )


def with_workaround_tried(engine: Engine, finding: Finding) -> Finding:
    if not finding.known.workaround:
        return finding
    return replace(finding, location=replace(finding.location, tried=_tried(engine, finding)))


def _tried(engine: Engine, finding: Finding) -> str:
    change = finding.known.change
    if change is None or (changed := _with_change(engine, finding, change)) is None:
        return "It was not tried."
    outcome = engine.evaluate(*changed)
    if outcome.status not in COMPARED:
        return f"It was tried, and did not work: the result is then {outcome.status}."
    if outcome.eager_error != finding.outcome.eager_error:
        return "It was tried, and did not work: eager then raises."
    others = {m.symptom for m in finding.outcome.mismatches} - {finding.symptom}
    if left := [m for m in outcome.mismatches if m.symptom not in others]:
        return f"It was tried, and did not work: {left[0].aspect} of {left[0].where} differs."
    if outcome.mismatches:
        return "It was tried, and worked, though other differences remain."
    return "It was tried, and worked."


def _with_change(engine: Engine, finding: Finding, change: Change) -> tuple[Case, Target] | None:
    """The whole case, changed. None if it enters no context to which the change applies."""
    case, target = finding.witness, finding.target
    assert isinstance(case, SourceCase)
    if change.setting:
        return experiments.configured(case, change.setting, change.value), target
    if change.strict:
        return case, target._replace(runner="export_strict")
    contexts = experiments.survey(engine, case, target).contexts
    lines = [line for line, name in contexts if name == (change.context or finding.location.what)]
    if not lines:
        return None
    if change.detach:
        return experiments.detached(case, lines), target
    return experiments.with_context(case, lines, change.by), target
