"""What a reduced witness may be only another face of. The records say what accounts for what.

Since the witness is minimal, whatever else goes wrong in it, or in a part of it, is something that
its symptom cannot do without. A fault that merely stood beside it has been shrunk away.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from gradharness.core import runner_names
from gradharness.core.finding import Severity
from gradharness.core.result import Status, Symptom
from gradharness.grammar.constructs import CONSTRUCTS, CONTEXTS, STATEMENTS, used
from gradharness.grammar.constructs.record import Check
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import BareCall, Block, Body, Node, Program, contexts, steps
from gradharness.triage import passes, symptoms
from gradharness.triage.edits import each_node, with_steps
from gradharness.triage.ladder import Evaluate, ladder
from gradharness.triage.reduce import simpler
from gradharness.triage.witness import Witness
from gradharness.worker.compare.aspects import ASPECTS, kind_of


def nearby_cause(evaluate: Evaluate, witness: Witness) -> Witness | None:
    """A witness of something deeper, in the same program or in one that is an edit away."""
    candidates = itertools.chain(
        _same_symptom(evaluate, witness),
        _accounting_symptoms(evaluate, witness),
        _mirror_images(witness),
        _before_the_history(evaluate, witness),
    )
    return next((c for c in candidates if c != witness and c.holds(evaluate)), None)


def failed_checks(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """Of the constructs that the program needs, the failures that account for its symptom."""
    needed = used(witness.program)
    underneath = [CONSTRUCTS[name] for construct in needed for name in construct.built_on]
    mode = witness.program.calls[-1]
    checks = (check for construct in underneath + needed for check in construct.checks(mode))
    # The narrow ones first, which are of the contexts and of what else every program rests on.
    for check in sorted(dict.fromkeys(checks), key=lambda check: check.accounts_for is None):
        applies = not check.beside or CONSTRUCTS[check.beside] in needed
        if applies and _accounts_for(check, witness.symptom):
            yield from _run(evaluate, check, witness)


def _parts(program: Program) -> list[Program]:
    """The programs with one node less."""
    smaller = (passes.drop_node, passes.lift_context, passes.repeat_call)
    returning = with_steps(program, returned=True)
    return [near for part in simpler(returning, smaller) for near in (part, *_other_modes(part))]


def _likenesses(program: Program) -> list[Program]:
    plainer = (passes.plain_statement, passes.plain_form)
    near = (proposal for propose in plainer for proposal in propose(program))
    return [with_steps(program, returned=True), *near, *_other_modes(program)]


def _other_modes(program: Program) -> Iterator[Program]:
    yield replace(program, calls=("grad",))
    # With grad on, eager rejects an update of the tracked input, which hides what it does.
    yield from passes.update_tracked(program)


def _on_each_compiler(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """On the base compilers and the target, less dynamo where what is built on it agrees."""
    for target in ladder(witness.target):
        is_base = target.runner == "dynamo" != witness.target.runner
        if (
            not is_base
            or evaluate(to_case(witness.program), witness.target).status is not Status.AGREE
        ):
            yield replace(witness, target=target)


def _same_symptom(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """On a base compiler, or in a part that the reducer would not have tried."""
    program, target = witness.program, witness.target
    for near in (program, *_parts(program), *passes.untracked_aliases(program)):
        yield from _on_each_compiler(evaluate, witness.with_program(near))
    if (other := runner_names.spec(target.runner).shares_executor_with) and not contexts(
        program.body
    ):
        yield replace(witness, target=target._replace(runner=other))


def _accounting_symptoms(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    program, effect = witness.program, witness.symptom
    parts = _parts(program)
    reported = {STATEMENTS[step.op].reports.get(str(effect)) for step in steps(program.body)}
    for near in dict.fromkeys([program, *parts, *_likenesses(program)]):
        for there in _on_each_compiler(evaluate, witness.with_program(near)):
            present = sorted({mismatch.symptom for mismatch in there.mismatches(evaluate)})
            causes = symptoms.causes(effect, present, upstream=near in parts)
            causes += [symptom for symptom in present if str(symptom) in reported]
            yield from (replace(there, symptom=cause) for cause in causes)


def _before_the_history(evaluate: Evaluate, witness: Witness) -> Iterator[Witness]:
    """What is wrong after one plain call goes on to be wrong in any way, whatever is done next."""
    if witness.program.has_history:
        plain = witness.with_program(next(passes.without_history(witness.program)))
        for there in _on_each_compiler(evaluate, plain):
            for symptom in sorted({mismatch.symptom for mismatch in there.mismatches(evaluate)}):
                if symptoms.as_cause(symptom) is not Severity.LOW:
                    yield replace(there, symptom=symptom)


def _mirror_images(witness: Witness) -> Iterator[Witness]:
    """A context that fails in both directions is one fault."""

    @each_node
    def flip(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Block | BareCall) and (mirror := CONTEXTS[node.context].mirror):
            yield (replace(node, context=mirror), *rest)

    symptom, program = witness.symptom, witness.program
    mirrored = symptom._replace(kind=kind_of(symptom).mirror or symptom.kind)
    for flipped in flip(replace(program, calls=("grad",) * len(program.calls))):
        yield replace(witness, program=flipped, symptom=mirrored)


def _accounts_for(check: Check, symptom: Symptom) -> bool:
    if check.accounts_for is not None:
        return symptoms.matches(symptom, check.accounts_for)
    # An op that is lost leaves its block empty, so a malformed graph can follow too.
    return ASPECTS[symptom.aspect].about_results or symptom.aspect == "graph"


def _run(evaluate: Evaluate, check: Check, witness: Witness) -> Iterator[Witness]:
    """The ways in which the check's call fails, the worst first."""
    for target in ladder(witness.target) if check.inherited else [witness.target]:
        there = Witness(check.program, check.call, witness.symptom, target)
        failures = there.mismatches(evaluate)
        if check.by_message:
            own = witness.gists(evaluate)
            failures = [mismatch for mismatch in failures if symptoms.gist(mismatch) in own]
        shown = {mismatch.symptom for mismatch in failures}
        for symptom in sorted(shown, key=lambda s: (symptoms.as_cause(s).rank, s)):
            is_meant = ASPECTS[symptom.aspect].about_results or str(symptom) in check.fails_as
            counts = is_meant and symptoms.matches(symptom, check.fails_as)
            if counts and (found := replace(there, symptom=symptom)).holds(evaluate):
                yield found
