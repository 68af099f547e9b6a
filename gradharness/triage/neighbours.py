"""Programs near a minimal one, in which the cause of its symptom may show by itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gradharness.grammar.constructs import used
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Body,
    Context,
    Enclosure,
    Node,
    Op,
    Program,
    Scope,
    Step,
    nodes,
    steps,
)
from gradharness.triage.edits import each_node, with_steps
from gradharness.triage.passes import (
    drop_node,
    is_atomic,
    lift_context,
    plain_statement,
    repeat_call,
)

_OPPOSITE_CONTEXTS = {
    Context.ENABLE_GRAD: Context.NO_GRAD,
    Context.GRAD_ON: Context.GRAD_OFF,
    Context.INFERENCE_OFF: Context.INFERENCE,
}


def smaller_neighbours(program: Program) -> Iterator[Program]:
    """The programs with one node less, in which the cause of a symptom may show by itself."""
    for smaller in drop_node(with_steps(program, returned=True)):
        yield smaller
        if program.calls != ("grad",):
            yield replace(smaller, calls=("grad",))
        yield from _with_update_allowed(smaller)
    yield from lift_context(program)
    yield from repeat_call(program)


def similar_neighbours(program: Program) -> Iterator[Program]:
    yield from plain_statement(program)
    yield from each_node(program, _branch_as_probe)
    if isinstance(program.body[-1], BareCall):
        # With a statement after it, a switch that is ignored altogether shows as such.
        yield replace(program, body=(*program.body, Step(Op.MUL)))
    yield from _with_update_allowed(program)


def flip_context(program: Program) -> Iterator[Program]:
    """A context that switches grad on, to its opposite. The symptom may well flip with it."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Block | BareCall) and node.context in _OPPOSITE_CONTEXTS:
            yield (replace(node, context=_OPPOSITE_CONTEXTS[node.context]), *rest)

    return each_node(replace(program, calls=("grad",) * len(program.calls)), rewrite)


def turn_grad_on(program: Program) -> Iterator[Program]:
    """Each block as `enable_grad`. No simpler, so only for looking at, never for shrinking."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Block) and node.context is not Context.ENABLE_GRAD:
            yield (Block(Context.ENABLE_GRAD, node.body), *rest)

    return each_node(program, rewrite) if not is_atomic(program) else iter(())


def each_context_alone(program: Program, implicit: bool) -> Iterator[Program]:
    """Each of the program's contexts around one op, under the mode of its last call.

    With `implicit`, also the `no_grad` under which dynamo writes an assignment to `.data`.
    Under the caller's `no_grad`, a transform that differentiates holds an `enable_grad`.
    """
    contexts = [node.context for node in nodes(program.body) if isinstance(node, Block)]
    if implicit and any(step.op is Op.DATA_ASSIGN for step in steps(program.body)):
        contexts.append(Context.NO_GRAD)
    if program.calls[-1] == "no_grad" and {Enclosure.FUNC_GRAD, Enclosure.VJP} & set(used(program)):
        contexts.append(Context.ENABLE_GRAD)
    for context in contexts:
        yield Program((Block(context, (Step(Op.MUL),)),), calls=program.calls[-1:])


def update_alone(program: Program) -> Iterator[Program]:
    """The plainest in-place op that eager allows, if the program has one of any kind."""
    if any(step.op in (Op.UPDATE, Op.ACCUMULATE, Op.DATA_UPDATE) for step in steps(program.body)):
        yield Program((Step(Op.UPDATE),), calls=("no_grad",))


def _branch_as_probe(node: Node, rest: Body) -> Iterator[Body]:
    if isinstance(node, Scope) and node.kind is Enclosure.IF_GRAD:
        yield (Step(Op.PROBE), *node.body, *rest)


def _with_update_allowed(program: Program) -> Iterator[Program]:
    """With grad on, eager rejects an update of the tracked input, which hides what it does."""
    if program.calls == ("grad",) and Step(Op.UPDATE) in program.body:
        yield replace(program, calls=("no_grad",))
