"""Families of programs, each listed in full and in a fixed order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradharness.grammar.tree import (
    BareCall,
    Block,
    Context,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Step,
    computes,
    forms,
)

_MUL, _ADD, _SIN = Step(Op.MUL), Step(Op.ADD), Step(Op.SIN)
_VIEW, _UPDATE, _PROBE, _BREAK = Step(Op.VIEW), Step(Op.UPDATE), Step(Op.PROBE), Step(Op.BREAK)
_UNTRACKED = Step(Op.MUL, Operand.UNTRACKED)

# TorchScript profiles the first call and optimises on the next ones, so its plan must be warm
# before the mode changes.
_WARMED_CALLS = (
    ("grad", "grad", "grad", "no_grad", "inference"),
    ("no_grad", "no_grad", "no_grad", "grad"),
)


@dataclass(frozen=True)
class Grammar:
    leaves: tuple[Node, ...]
    contexts: tuple[Context, ...]

    def bodies(self, size: int) -> Iterator[tuple[Node, ...]]:
        """Every body of exactly `size` nodes, in which no block is empty."""
        if size == 0:
            yield ()
        for first in range(1, size + 1):
            for head, tail in itertools.product(self._nodes(first), self.bodies(size - first)):
                yield (head, *tail)

    def programs(self, largest: int) -> Iterator[Program]:
        for size in range(1, largest + 1):
            yield from (Program(body) for body in self.bodies(size) if computes(body))

    def _nodes(self, size: int) -> Iterator[Node]:
        if size == 1:
            yield from self.leaves
        else:
            for context, body in itertools.product(self.contexts, self.bodies(size - 1)):
                yield Block(context, body)


CORE = Grammar((_MUL, _VIEW, _UPDATE, _PROBE, _BREAK), tuple(Context))
_SCRIPTABLE = Grammar(
    (_MUL, _ADD, _SIN, Step(Op.MUL, Operand.TRACKED), BareCall(Context.GRAD_OFF)),
    (Context.NO_GRAD,),
)


def placed(inner: tuple[Node, ...]) -> Iterator[Program]:
    """`inner` under every context in every position."""
    for context in Context:
        # Against the opposite mode, so that the context changes something.
        other = context.opposite
        block = Block(context, inner)
        for form in forms(context):
            yield Program((_MUL, Block(context, inner, form), _ADD))
            if form is not Form.AROUND_CALL:
                yield Program((Block(context, (_MUL, *inner), form),))
        yield Program((Block(other, (_MUL, block, _ADD)),))
        yield Program((Block(other, (_MUL,)), block, _ADD))
        yield Program((_MUL, BareCall(context), *inner))
        yield Program((_MUL, block, _ADD), module=True)


def each_statement() -> Iterator[Program]:
    """Each kind of statement once under each context."""
    inners = [(_VIEW,), (_UPDATE,), (_MUL, _BREAK, _MUL), (_UNTRACKED,)]
    for context, inner in itertools.product(Context, inners):
        yield Program((_MUL, Block(context, inner), _ADD))


def bare_calls(largest: int) -> Iterator[Program]:
    """Core programs with a bare call of each context at each top-level place."""
    for program, context in itertools.product(CORE.programs(largest), Context):
        effective = context in (Context.GRAD_OFF, Context.GRAD_ON)
        if effective or (len(program.body) == 1 and isinstance(program.body[0], Step)):
            for index in range(len(program.body) + 1):
                body = program.body
                yield Program((*body[:index], BareCall(context), *body[index:]))


def untracked_inputs() -> Iterator[Program]:
    """Each tensor statement on an input that needs no gradient, alone and beside a tracked one."""
    for op in (Op.MUL, Op.VIEW, Op.UPDATE):
        step = Step(op, Operand.UNTRACKED)
        placed_steps: Sequence[Node] = [step, *(Block(context, (step,)) for context in Context)]
        for node in placed_steps:
            yield Program((node,))
            yield Program((_MUL, node))


def scriptable(largest: int) -> Iterator[Program]:
    """Programs in TorchScript's subset, called until its plan is warm and then in another mode."""
    for program, calls in itertools.product(_SCRIPTABLE.programs(largest), _WARMED_CALLS):
        yield Program(program.body, calls=calls)
