"""Makes a finding of a fault, if its witness shows it in a fresh process."""

from dataclasses import replace

from gradharness.collect import case_source
from gradharness.core import runner_names
from gradharness.core.finding import Finding, Member
from gradharness.core.result import IN_EAGER, Outcome
from gradharness.grammar import trigger
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode
from gradharness.triage import edits, symptoms, titles
from gradharness.triage.grouping import Fault
from gradharness.triage.ladder import Evaluate, ladder
from gradharness.worker.compare.aspects import ASPECTS

Members = list[Member]


def confirm(evaluate: Evaluate, fresh: Evaluate, fault: Fault, members: Members) -> Finding | None:
    for witness in dict.fromkeys([_spelled(evaluate, fault) or _trimmed(evaluate, fault), fault]):
        if witness.shown_by(outcome := witnessed(evaluate, fresh, witness)):
            return replace(finding_of(evaluate, witness, outcome, members), size=fault.size)
    return None


def witnessed(evaluate: Evaluate, fresh: Evaluate, fault: Fault) -> Outcome:
    # Crashes and hangs have been run in a fresh process already, and a hang is slow to repeat.
    return (evaluate if _kills_worker(fault) else fresh)(fault.case, fault.target)


def finding_of(evaluate: Evaluate, fault: Fault, outcome: Outcome, members: Members) -> Finding:
    case, target, mismatch = fault.case, fault.target, fault.shown_by(outcome)
    assert mismatch is not None
    calls = outcome.replay.calls or (mismatch.ambient,)
    if case.program:
        words = trigger.of_program(decode(case.program)) if fault.trigger is None else fault.trigger
    else:
        words = tuple(
            sorted(case_source.words(case).union(trigger.of_calls(calls), case.history.split()))
        )
    bases = ladder(target, outcome.replay.backend)[:-1]
    below = [(base.runner, str(evaluate(case, base).status)) for base in bases]
    return Finding(
        id=fault.id,
        title=titles.title(case, mismatch, words),
        target=target,
        symptom=fault.symptom,
        trigger=words,
        severity=symptoms.severity(fault.symptom),
        grad_related=_needs_a_context(evaluate, fault, len(calls)),
        witness=case,
        outcome=outcome,
        mismatch=mismatch,
        ladder=(*below, (target.runner, str(outcome.status))),
        members=tuple(sorted(members)),
        size=fault.size,
        minimal=fault.minimal,
    )


def _kills_worker(fault: Fault) -> bool:
    return ASPECTS[fault.symptom.aspect].compare is None


def _needs_a_context(evaluate: Evaluate, fault: Fault, calls: int) -> bool:
    """By the control, which is the witness with every context taken away."""
    if fault.symptom.kind == IN_EAGER:
        return False
    mode = runner_names.spec(fault.target.runner).modes[0]
    if fault.case.program:
        control = to_case(edits.without_contexts(decode(fault.case.program), mode))
        return not fault.shown_by(evaluate(control, fault.target))
    plain = case_source.without_contexts(fault.case, calls, mode)
    return not (plain and fault.shown_by(evaluate(plain, fault.target)))


def _spelled(evaluate: Evaluate, fault: Fault) -> Fault | None:
    """With the plainest program of its trigger, if that shows it. Every suite then has that one."""
    for program in trigger.spellings(fault.trigger) if fault.trigger is not None else ():
        if (plain := replace(fault, case=to_case(program), call=0)).witness.holds(evaluate):
            return plain
    return None


def _trimmed(evaluate: Evaluate, fault: Fault) -> Fault:
    """A program without its spare outputs, or a file without its spare calls."""
    if fault.case.program:
        witness = fault.witness
        while fewer := next(
            (
                w
                for w in map(witness.with_program, edits.with_an_output_less(witness.program))
                if w.holds(evaluate)
            ),
            None,
        ):
            witness = fewer
        return replace(fault, case=to_case(witness.program))
    if _kills_worker(fault) or (replay := evaluate(fault.case, fault.target).replay).history:
        return fault
    calls = replay.calls
    last = calls[fault.call : fault.call + 1]
    pairs = ((earlier, *last) for earlier in calls[: fault.call])
    for kept in dict.fromkeys([last, *pairs, calls[: fault.call + 1]]):
        if kept and kept != calls:
            case = case_source.with_calls(fault.case, kept)
            candidate = replace(fault, case=case, call=len(kept) - 1)
            if candidate.shown_by(evaluate(case, fault.target)):
                return candidate
    return fault
