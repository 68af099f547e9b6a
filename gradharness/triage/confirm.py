"""Makes a finding of a reduced witness, if it shows its fault in a fresh process."""

from collections.abc import Iterable
from dataclasses import replace

from gradharness.collect import case_source
from gradharness.core import limits, runner_names
from gradharness.core.finding import Finding, Member
from gradharness.core.result import IN_EAGER, Outcome
from gradharness.grammar import trigger
from gradharness.grammar.printer import to_case
from gradharness.triage import edits, symptoms, titles
from gradharness.triage.causes import reduce_file, up_to_its_call
from gradharness.triage.identity import id_of
from gradharness.triage.ladder import Evaluate, ladder
from gradharness.triage.order import size_of
from gradharness.triage.passes.program import ALL_PASSES
from gradharness.triage.reduce import reduce
from gradharness.triage.witness import File, Witness
from gradharness.worker.compare.aspects import ASPECTS


def confirm(
    evaluate: Evaluate, fresh: Evaluate, witness: Witness, members: Iterable[Member] = ()
) -> Finding | None:
    for each in dict.fromkeys([plainest(evaluate, witness), witness]):
        if each.shown_in(outcome := witnessed(evaluate, fresh, each)):
            finding = finding_of(evaluate, each, outcome)
            return replace(finding, members=tuple(sorted(members)), size=size_of(witness))
    return None


def witnessed(evaluate: Evaluate, fresh: Evaluate, witness: Witness) -> Outcome:
    # Crashes and hangs have been run in a fresh process already, and a hang is slow to repeat.
    return (evaluate if _kills_worker(witness) else fresh)(witness.case, witness.target)


def plainest(evaluate: Evaluate, witness: Witness) -> Witness:
    """The one to show. It has the same id."""
    if isinstance(witness.code, File):
        if _kills_worker(witness) or not witness.code.calls:
            return witness
        return reduce_file(evaluate, witness, (), limits.FILE_SHRINK_STEPS)
    if witness.origin:
        witness = reduce(evaluate, up_to_its_call(evaluate, witness), ALL_PASSES)
    # Every suite has the program of one statement with that trigger, so all of them show the same.
    programs = trigger.spellings(trigger.of_program(witness.program))
    spelled = (replace(witness, code=program, call=0) for program in programs)
    return next((each for each in spelled if each.holds(evaluate)), witness)


def finding_of(evaluate: Evaluate, witness: Witness, outcome: Outcome) -> Finding:
    case, target, mismatch = witness.case, witness.target, witness.shown_in(outcome)
    assert mismatch is not None
    calls = outcome.replay.calls or (mismatch.ambient,)
    if isinstance(witness.code, File):
        words = tuple(sorted(case_source.words(case).union(trigger.of_calls(calls))))
    else:
        words = trigger.of_program(witness.code)
    bases = ladder(target, outcome.replay.backend)[:-1]
    below = [(base.runner, str(evaluate(case, base).status)) for base in bases]
    return Finding(
        id=id_of(witness),
        title=titles.title(case, mismatch, words),
        target=target,
        symptom=witness.symptom,
        trigger=words,
        severity=symptoms.severity(witness.symptom),
        grad_related=_needs_a_context(evaluate, witness, len(calls)),
        witness=case,
        outcome=outcome,
        mismatch=mismatch,
        ladder=(*below, (target.runner, str(outcome.status))),
        minimal=witness.minimal,
    )


def _kills_worker(witness: Witness) -> bool:
    return ASPECTS[witness.symptom.aspect].compare is None


def _needs_a_context(evaluate: Evaluate, witness: Witness, calls: int) -> bool:
    """Whether the symptom is gone once every context has been taken away."""
    if witness.symptom.kind == IN_EAGER:
        return False
    mode = runner_names.spec(witness.target.runner).modes[0]
    if isinstance(witness.code, File):
        control = case_source.without_contexts(witness.code.case, calls, mode)
    else:
        control = to_case(edits.without_contexts(witness.code, mode))
    return not (control and witness.shown_in(evaluate(control, witness.target)))
