"""Reduction passes. Each yields programs that are strictly simpler, so shrinking always ends.

Simpler means, in order: fewer bare calls and loops, fewer contexts that switch grad on, fewer or
plainer nodes, fewer calls.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeGuard

from gradharness.core.case import AMBIENT_MODES
from gradharness.grammar.statements import STATEMENTS
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Body,
    Change,
    Context,
    Dtype,
    Enclosure,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Scope,
    Step,
    has_context,
    nodes,
    steps,
)
from gradharness.triage.edits import each_node, each_step, with_steps, without

# Only towards a context that switches the same way.
_PLAINER_CONTEXTS = {
    Context.GRAD_OFF: (Context.NO_GRAD,),
    Context.GRAD_ON: (Context.ENABLE_GRAD,),
    Context.INFERENCE: (Context.NO_GRAD,),
    Context.INFERENCE_OFF: (Context.ENABLE_GRAD,),
}
_PLAINER_FORMS = {
    Form.BARE_DECORATOR: (Form.DECORATOR,),
    Form.GENERATOR_DECORATOR: (Form.DECORATOR, Form.GENERATOR, Form.RESUMED),
    Form.RESUMED: (Form.GENERATOR,),
    Form.GENERATOR: (Form.MANAGER,),
}
_PLAINER_ENCLOSURES = {
    Enclosure.REENTRANT_CHECKPOINT: (Enclosure.CHECKPOINT,),
    Enclosure.VJP: (Enclosure.FUNC_GRAD,),
    Enclosure.VMAP: (Enclosure.FUNC_GRAD,),
}
_PLAINER_CHANGES = {
    Change.INPUT_LOSES: (Change.INPUT_GAINS,),
    Change.FREEZE: (Change.UNFREEZE,),
}
_PLAINER_OPERANDS = {
    Operand.TRACKED: (Operand.LAST,),
    Operand.UNTRACKED: (Operand.LAST,),
    Operand.EARLIER: (Operand.LAST, Operand.TRACKED),
    Operand.WEIGHT: (Operand.LAST, Operand.TRACKED),
    Operand.BUFFER: (Operand.LAST, Operand.UNTRACKED),
    Operand.NON_LEAF: (Operand.LAST, Operand.TRACKED),
    Operand.INFERENCE: (Operand.LAST, Operand.UNTRACKED),
    Operand.JAGGED: (Operand.LAST, Operand.TRACKED),
}
_UNTRACKED_RESULT = (Op.DETACH, Op.DATA, Op.FACTORY)
_AS_AMBIENT = {
    Context.NO_GRAD: "no_grad",
    Context.GRAD_OFF: "no_grad",
    Context.INFERENCE: "inference",
}


def drop_node(program: Program) -> Iterator[Program]:
    """Drops a statement, or unwraps a context."""
    for number in reversed(range(len(list(nodes(program.body))))):
        if (smaller := without(program, number)).body:
            yield smaller


def as_function(program: Program) -> Iterator[Program]:
    if program.module:
        yield replace(program, module=False)


def plain_options(program: Program) -> Iterator[Program]:
    if program.dtype is not Dtype.FLOAT32:
        yield replace(program, dtype=Dtype.FLOAT32)
    if program.change is not Change.NONE:
        yield replace(program, change=Change.NONE)
        # What mattered may be only that the input was untracked in that call.
        yield replace(each_step(program, _untracked), change=Change.NONE)
        for change in _PLAINER_CHANGES.get(program.change, ()):
            yield replace(program, change=change)


def _untracked(step: Step) -> Step:
    return replace(step, operand=Operand.UNTRACKED) if step.operand is Operand.LAST else step


def plain_form(program: Program) -> Iterator[Program]:
    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Block) and node.form is not Form.WITH:
            for form in (Form.WITH, *_PLAINER_FORMS.get(node.form, ())):
                yield (replace(node, form=form), *rest)
            if node.form is Form.GENERATOR:
                yield (Block(node.context, node.body + rest),)
        elif isinstance(node, Scope):
            for kind in _PLAINER_ENCLOSURES.get(node.kind, ()):
                yield (replace(node, kind=kind), *rest)
            if node.kind is Enclosure.LOOP:
                yield (*node.body, *node.body, *rest)
        elif isinstance(node, BareCall):
            yield (Block(node.context, rest or (Step(Op.MUL),)),)

    return each_node(program, rewrite)


def plain_context(program: Program) -> Iterator[Program]:
    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Block | BareCall):
            for context in _PLAINER_CONTEXTS.get(node.context, ()):
                yield (replace(node, context=context), *rest)

    return each_node(program, rewrite)


def plain_statement(program: Program) -> Iterator[Program]:
    """Also drops an input, by pointing its reader at the latest tensor."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, Step):
            # Returning everything shows the first thing that goes wrong, and is what the
            # enumerated programs do. Outputs are dropped last, by `drop_output`.
            for plainer in (
                replace(node, returned=True),
                *(replace(node, operand=o) for o in _PLAINER_OPERANDS.get(node.operand, ())),
                *(replace(node, op=op) for op in (Op.MUL, *STATEMENTS[node.op].plainer)),
                *[Step(Op.MUL, Operand.TRACKED)] * (node.op is Op.ADD),
                *[Step(Op.MUL, Operand.WEIGHT)] * (node.op in (Op.LAYER, Op.NORM)),
                # Batch norm counts its batches in place.
                *[Step(Op.UPDATE, Operand.BUFFER)] * (node.op is Op.NORM),
                *[Step(Op.MUL, Operand.UNTRACKED)] * (node.op in _UNTRACKED_RESULT),
            ):
                if plainer != node:
                    yield (plainer, *rest)

    return each_node(program, rewrite)


def plain_operand(program: Program) -> Iterator[Program]:
    """Every use of a parameter or a special input at once, since they may need to be one tensor."""
    for operand in dict.fromkeys(step.operand for step in steps(program.body)):
        if operand not in (Operand.LAST, Operand.TRACKED, Operand.UNTRACKED):
            swap = functools.partial(_swapped, operand, _PLAINER_OPERANDS[operand][-1])
            yield each_step(program, swap)


def _swapped(old: Operand, new: Operand, step: Step) -> Step:
    return replace(step, operand=new) if step.operand is old else step


def plain_filler(program: Program) -> Iterator[Program]:
    """An op for a statement that only keeps a block from being empty, and feeds nothing."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if isinstance(node, BareCall) or (
            isinstance(node, Step) and node.op in (Op.PROBE, Op.BREAK)
        ):
            yield (Step(Op.MUL), *rest)

    for filled in each_node(program, rewrite):
        yield with_steps(filled, operand=Operand.TRACKED)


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
    """Moves a context out to the caller."""
    if is_atomic(program):
        return
    for number, node in enumerate(nodes(program.body)):
        if isinstance(node, Block | BareCall) and node.context in _AS_AMBIENT:
            calls = (*program.calls[:-1], _AS_AMBIENT[node.context])
            yield replace(without(program, number), calls=calls)


def sink_ambient(program: Program) -> Iterator[Program]:
    """Says the same with grad on: `no_grad` around what was outside the `enable_grad` blocks."""

    def turns_on(node: Node) -> TypeGuard[Block]:
        return isinstance(node, Block) and node.context is Context.ENABLE_GRAD

    if program.calls == ("no_grad",) and any(map(turns_on, program.body)):
        parts = (n.body if turns_on(n) else (Block(Context.NO_GRAD, (n,)),) for n in program.body)
        yield replace(program, body=tuple(itertools.chain(*parts)), calls=("grad",))


def untrack_operand(program: Program) -> Iterator[Program]:
    """Where all that matters of a block is its untracked result, gets one from an input."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if node == Block(Context.NO_GRAD, (Step(Op.MUL),)):
            yield (Step(Op.MUL, Operand.UNTRACKED), *rest)

    return each_node(program, rewrite)


def update_tracked(program: Program) -> Iterator[Program]:
    """Eager allows an update of an untracked input with grad on, and of the tracked one without."""

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if node == Step(Op.UPDATE, Operand.UNTRACKED):
            yield (Step(Op.UPDATE), *rest)

    if program.calls == ("grad",):
        yield from each_node(replace(program, calls=("no_grad",)), rewrite)


def switch_first(program: Program) -> Iterator[Program]:
    """A bare call and then an op, in place of whatever else gives a graph with nothing tracked."""
    for node in program.body if len(program.body) > 1 else ():
        if isinstance(node, BareCall) and program.body != (body := (node, Step(Op.MUL))):
            yield replace(program, body=body)


def repeat_call(program: Program) -> Iterator[Program]:
    """Trades a node for a second call, which also gets a compiler past its first trace."""
    if len(program.calls) == 1 and not is_atomic(program):
        yield from drop_node(replace(program, calls=program.calls * 2))


def empty_block(program: Program) -> Iterator[Program]:
    """An empty `no_grad` block, in place of any program that has a context."""
    empty = Program((Block(Context.NO_GRAD, ()),), calls=("grad",))
    if program != empty and has_context(program.body):
        yield empty


def is_atomic(program: Program) -> bool:
    """One context and one statement at most.

    Such a program is not moved to another kind of context or to the caller. A compiler can ignore
    an inner `no_grad` and the caller's for two reasons, and nothing else would tell them apart.
    """
    every = list(nodes(program.body))
    return len(every) == 1 or (len(every) == 2 and isinstance(every[0], Block))


def drop_output(program: Program) -> Iterator[Program]:
    """Never the only one, since a function that returns nothing makes a puzzling repro."""

    def is_output(node: Node) -> TypeGuard[Step]:
        return isinstance(node, Step) and node.returned and STATEMENTS[node.op].makes_output

    def rewrite(node: Node, rest: Body) -> Iterator[Body]:
        if is_output(node):
            yield (replace(node, returned=False), *rest)

    if sum(map(is_output, nodes(program.body))) > 1:
        yield from each_node(program, rewrite)


Pass = Callable[[Program], Iterator[Program]]

# These leave the calls alone, so in an enumerated suite their candidates have already been run.
BODY_PASSES: tuple[Pass, ...] = (
    *(plain_options, drop_node, as_function),
    *(plain_form, plain_context, plain_statement),
)
ALL_PASSES: tuple[Pass, ...] = (
    drop_call,
    *BODY_PASSES,
    plain_operand,
    plain_filler,
    switch_first,
    update_tracked,
    plain_ambient,
    sink_ambient,
    untrack_operand,
    lift_context,
    repeat_call,
)
