"""Reduction passes. Each yields programs that are strictly simpler, so shrinking always ends."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from gradharness.case import AMBIENT_MODES
from gradharness.generate.tree import (
    BareCall,
    Block,
    Context,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Step,
    nodes,
)

Body = tuple[Node, ...]

# Only towards a context that switches the same way.
_PLAINER_CONTEXTS = {
    Context.GRAD_OFF: (Context.NO_GRAD,),
    Context.GRAD_ON: (Context.ENABLE_GRAD,),
    Context.INFERENCE: (Context.NO_GRAD,),
    Context.INFERENCE_OFF: (Context.ENABLE_GRAD,),
}
_FLIPPED_ARGUMENT = {Context.GRAD_ON: Context.GRAD_OFF, Context.INFERENCE_OFF: Context.INFERENCE}
_AS_AMBIENT = {Context.NO_GRAD: "no_grad", Context.INFERENCE: "inference"}


def restrict(program: Program, kept: Set[int]) -> Program:
    """Only the nodes with these numbers, as `nodes` counts. A dropped block leaves its body."""
    numbers = itertools.count()

    def visit(body: Body) -> Iterator[Node]:
        for node in body:
            keep = next(numbers) in kept
            if not isinstance(node, Block):
                yield from [node] * keep
            elif inner := tuple(visit(node.body)):
                yield from [replace(node, body=inner)] if keep else inner

    return replace(program, body=tuple(visit(program.body)))


def slices(program: Program) -> Iterator[frozenset[int]]:
    """For each statement, its number and those of the blocks around it."""
    numbers = itertools.count()

    def visit(body: Body, around: frozenset[int]) -> Iterator[frozenset[int]]:
        for node in body:
            here = around | {next(numbers)}
            yield from visit(node.body, here) if isinstance(node, Block) else [here]

    return visit(program.body, frozenset())


def drop_node(program: Program) -> Iterator[Program]:
    """Drops a statement, or unwraps a context."""
    everything = set(range(len(list(nodes(program.body)))))
    for number in sorted(everything, reverse=True):
        if (smaller := restrict(program, everything - {number})).body:
            yield smaller


def as_function(program: Program) -> Iterator[Program]:
    if program.module:
        yield replace(program, module=False)


def plain_form(program: Program) -> Iterator[Program]:
    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Block) and node.form is not Form.WITH:
            yield (replace(node, form=Form.WITH), *rest)
            if node.form is Form.BARE_DECORATOR:
                yield (replace(node, form=Form.DECORATOR), *rest)
        elif isinstance(node, BareCall) and rest:
            yield (Block(node.context, rest),)

    return _each_node(program, rewrite)


def plain_context(program: Program) -> Iterator[Program]:
    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if not isinstance(node, Step):
            for context in _PLAINER_CONTEXTS.get(node.context, ()):
                yield (replace(node, context=context), *rest)

    return _each_node(program, rewrite)


def plain_statement(program: Program) -> Iterator[Program]:
    """Also drops an input, by pointing its reader at the latest tensor."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Step):
            # Returning everything shows the first thing that goes wrong, and is what the
            # enumerated programs do. Outputs are dropped last, by `drop_output`.
            for plainer in (
                replace(node, returned=True),
                replace(node, operand=Operand.LAST),
                replace(node, op=Op.MUL),
            ):
                if plainer != node:
                    yield (plainer, *rest)

    return _each_node(program, rewrite)


def drop_call(program: Program) -> Iterator[Program]:
    """Never the last call, which is the one that shows the symptom."""
    calls = program.calls
    if len(calls) > 2:
        yield replace(program, calls=calls[-1:])
    for index in range(len(calls) - 1):
        yield replace(program, calls=calls[:index] + calls[index + 1 :])


def plain_ambient(program: Program) -> Iterator[Program]:
    for index, mode in enumerate(program.calls):
        for plainer in AMBIENT_MODES[: AMBIENT_MODES.index(mode)]:
            calls = (*program.calls[:index], plainer, *program.calls[index + 1 :])
            yield replace(program, calls=calls)


def lift_context(program: Program) -> Iterator[Program]:
    """Moves a context that is around everything out to the caller."""
    match program.body:
        case (Block(context, body),) if context in _AS_AMBIENT:
            yield replace(program, body=body, calls=(*program.calls[:-1], _AS_AMBIENT[context]))


def flip_argument(program: Program) -> Iterator[Program]:
    """`inference_mode(False)` to `inference_mode(True)` and the like, called with grad on.

    The symptom flips with it, so this is not among the passes that keep it.
    """

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if not isinstance(node, Step) and node.context in _FLIPPED_ARGUMENT:
            yield (replace(node, context=_FLIPPED_ARGUMENT[node.context]), *rest)

    return _each_node(replace(program, calls=("grad",) * len(program.calls)), rewrite)


def drop_output(program: Program) -> Iterator[Program]:
    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Step) and node.returned and node.op not in (Op.UPDATE, Op.BREAK):
            yield (replace(node, returned=False), *rest)

    return _each_node(program, rewrite)


Pass = Callable[[Program], Iterator[Program]]

# These leave the calls alone, so in an enumerated suite their candidates have already been run.
BODY_PASSES: tuple[Pass, ...] = (drop_node, as_function, plain_form, plain_context, plain_statement)
ALL_PASSES: tuple[Pass, ...] = (drop_call, *BODY_PASSES, plain_ambient, lift_context)


def _each_node(
    program: Program, rewrite: Callable[[Node, Body], Iterator[Body]]
) -> Iterator[Program]:
    """`rewrite` gets each node and its later siblings, and yields what could replace them."""

    def visit(body: Body) -> Iterator[Body]:
        for index, node in enumerate(body):
            before, rest = body[:index], body[index + 1 :]
            yield from (before + tail for tail in rewrite(node, rest))
            if isinstance(node, Block):
                yield from ((*before, replace(node, body=b), *rest) for b in visit(node.body))

    return (replace(program, body=body) for body in visit(program.body))
