"""Finds a simpler fault that explains this one.

A reduced witness needs all that is in it. So a fault that shows in a part of it is one that its
symptom cannot do without, and not one that merely stood beside it.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

from gradharness.core import runner_names
from gradharness.core.finding import Severity
from gradharness.grammar import trigger
from gradharness.grammar.constructs import STATEMENTS, used
from gradharness.grammar.tree import MUL, Block, Program, Step, contexts, steps
from gradharness.triage import edits, symptoms
from gradharness.triage.ladder import Evaluate, ladder
from gradharness.triage.passes import program as passes
from gradharness.triage.reduce import simpler
from gradharness.triage.witness import Witness, faults_in
from gradharness.worker.compare.aspects import ASPECTS, kind_of


def nearby(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """In the same program or one that is an edit away. The aspects say what explains what."""
    # A base compiler can show it too, but in another place.
    for base in ladder(witness.target)[:-1]:
        found = faults_in(evaluate, replace(witness, target=base))
        yield from (f for f in found if (f.symptom, f.origin) == (witness.symptom, witness.origin))
        yield from () if witness.origin else _explaining(witness, found, upstream=False)
    if witness.origin or not witness.minimal:
        return
    # With every tensor returned, the first thing that goes wrong can be seen.
    open_ = witness.with_code(edits.with_steps(witness.program, returned=True))
    parts = [near for part in simpler(open_, passes.PART_PASSES) for near in (part, _grad_on(part))]
    alike = [open_, _grad_on(witness), *simpler(witness, passes.LIKENESS_PASSES)]
    for near in dict.fromkeys([witness, *parts, *alike]):
        found = faults_in(evaluate, near)
        if near in parts:
            yield from (f for f in found if f.symptom == near.symptom and f.target != near.target)
        # In a history, what one call leaves behind comes before the next call.
        yield from _explaining(witness, found, upstream=near in parts or near.program.has_history)
    yield from (other for other in _counterparts(witness) if other.holds(evaluate))


def of_its_constructs(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """The faults of the constructs that it needs, each in a program of its own.

    A construct that is silently wrong by itself makes every program that needs it wrong somehow.
    """
    if witness.origin or not ASPECTS[witness.symptom.aspect].about_results:
        return
    program = witness.program
    alone = [Program((Block(c, (MUL,)),), calls=program.calls[-1:]) for c in contexts(program.body)]
    basic = (step.op for step in steps(program.body) if STATEMENTS[step.op].basic)
    alone += [Program((MUL, Step(op)), calls=("grad",)) for op in basic if op != MUL.op]
    alone += filter(None, (each.plainest() for each in used(program) if not each.basic))
    if program.has_history:
        alone.append(next(passes.without_history(program)))
    for each in dict.fromkeys(alone):
        found = faults_in(evaluate, replace(witness, code=each, call=0))
        wrong = filter(_is_silently_wrong, found)
        yield from sorted(wrong, key=lambda fault: (fault.target != witness.target, fault.symptom))


def twin(
    evaluate: Evaluate, witness: Witness, words: Set[str], needed: Set[str] = frozenset()
) -> Witness | None:
    """A tiny program that is made of a file's trigger words, and that shows the file's fault.

    If `needed` has any words, the program must use one of them.
    """
    outcome = evaluate(witness.case, witness.target)
    mode = found.ambient if (found := witness.shown_in(outcome)) else "grad"
    tiny = [
        replace(witness, code=program, call=0, minimal=True)
        for program in trigger.programs_from(words, mode)
        if not needed or needed & set(trigger.of_program(program))
    ]
    same = (each for each in tiny if each.holds(evaluate))
    causes = (c for each in tiny for c in _explaining(witness, faults_in(evaluate, each), True))
    return next(same, None) or next((c for c in causes if c.target == witness.target), None)


def _counterparts(witness: Witness) -> Iterator[Witness]:
    """The same on a runner with the same executor, or with a context switched the other way."""
    program, symptom = witness.program, witness.symptom
    shared = runner_names.spec(witness.target.runner).shares_executor_with
    if shared and not contexts(program.body):
        yield replace(witness, target=witness.target._replace(runner=shared))
    mirrored = symptom._replace(kind=kind_of(symptom).mirror or symptom.kind)
    for flipped in passes.opposite_context(replace(program, calls=("grad",) * len(program.calls))):
        yield replace(witness, code=flipped, symptom=mirrored)


def _explaining(witness: Witness, found: list[Witness], upstream: bool) -> Iterator[Witness]:
    present = [each.symptom for each in found]
    causes = symptoms.causes(witness.symptom, present, upstream)
    if isinstance(witness.code, Program) and witness.code.has_history:
        causes.sort(key=present.index)  # what went wrong first
    for cause in causes:
        yield from (each for each in found if each.symptom == cause and each != witness)


def _grad_on(witness: Witness) -> Witness:
    """With grad off, much that goes wrong on the tape cannot be seen."""
    return witness.with_code(replace(witness.program, calls=("grad",)))


def _is_silently_wrong(witness: Witness) -> bool:
    symptom = witness.symptom
    is_wrong = ASPECTS[symptom.aspect].about_results and kind_of(symptom).silent
    return is_wrong and symptoms.severity(symptom) is not Severity.LOW
