"""Finds the known entry for a finding in a user's code, and tries what may fix it."""

from collections.abc import Sequence
from dataclasses import replace

from gradharness.collect import case_source
from gradharness.core.case import SourceCase
from gradharness.core.finding import Finding, Fix, State
from gradharness.core.result import COMPARED, Outcome
from gradharness.execute.engine import Engine
from gradharness.grammar.constructs import CONTEXTS
from gradharness.store.known import Entry
from gradharness.store.run import Run
from gradharness.triage import experiments, fixes, labels, simpler_faults, symptoms
from gradharness.triage.causes import Causes
from gradharness.triage.confirm import finding_of, plainest
from gradharness.triage.ladder import Evaluate
from gradharness.triage.witness import Witness

_TRIED = "This very change was run in a fresh process"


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


def with_fix_tried(engine: Engine, finding: Finding, folder: str) -> Finding:
    """With the first fix that works on the whole case, or else the first that was tried."""
    case, tried = finding.witness, []
    assert isinstance(case, SourceCase)
    for change in fixes.changes(finding):
        edits_code = change.context or change.detach
        contexts = experiments.survey(engine, case, finding.target).contexts if edits_code else ()
        for edit in fixes.edits(change, finding.location, contexts, folder):
            changed = experiments.extended(case, edit.at_the_top) if edit.at_the_top else case
            changed = experiments.with_lines(changed, edit.lines) if edit.lines else changed
            target = finding.target._replace(runner=edit.runner or finding.target.runner)
            outcome = engine.evaluate_fresh(changed, target)
            if problem := _why_it_failed(finding, outcome):
                tried.append(Fix(edit.steps, f"{_TRIED}, and did not work: {problem}."))
                continue
            rest = ", though other differences remain" if outcome.mismatches else ""
            return _with_fix(finding, Fix(edit.steps, f"{_TRIED}, and removed the fault{rest}."))
    return _with_fix(finding, tried[0]) if tried else finding


def _with_fix(finding: Finding, fix: Fix) -> Finding:
    return replace(finding, location=replace(finding.location, fix=fix))


def _why_it_failed(finding: Finding, outcome: Outcome) -> str:
    if outcome.status not in COMPARED:
        return f"the result is then {outcome.status}"
    if outcome.eager_error != finding.outcome.eager_error:
        return "eager then raises"
    # Another fault may stay, but not what this one led to.
    others = {m.symptom for m in finding.outcome.mismatches} - {finding.symptom}
    others = {each for each in others if not symptoms.causes(each, [finding.symptom])}
    left = [m for m in outcome.mismatches if m.symptom not in others]
    return f"there is still a difference in {left[0].subject}" if left else ""
