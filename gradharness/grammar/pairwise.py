"""Programs that put each construct together with each context, in a few telling arrangements.

Every context gets the first arrangement of a family. The others, which cost too much for all six
in the standard suite, get the contexts that the caller names.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gradharness.grammar.constructs import CONSTRUCTS, Construct
from gradharness.grammar.tree import (
    FAILURES,
    MODEL_CHANGES,
    TRITON_OPS,
    WRITING_OPS,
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
)

Contexts = Sequence[Context]

_MUL, _ADD, _SIN, _JOIN = Step(Op.MUL), Step(Op.ADD), Step(Op.SIN), Step(Op.JOIN)
_VIEW, _UPDATE, _PROBE, _BREAK = Step(Op.VIEW), Step(Op.UPDATE), Step(Op.PROBE), Step(Op.BREAK)
_LAYER = Step(Op.LAYER)
# An intermediate that is not returned is one that a compiler may fuse, drop or merge.
_HIDDEN = Step(Op.MUL, returned=False)


def programs(contexts: Contexts) -> Iterator[Program]:
    for construct in CONSTRUCTS:
        yield from plainest(construct)
        match construct:
            case Form():
                yield from _form(construct, contexts)
            case Enclosure():
                yield from _enclosure(construct, contexts)
            case Op() if construct in FAILURES:
                yield from _failure(Step(construct), contexts)
            case Op() if construct in TRITON_OPS:
                yield from _between((Step(construct),), Context)
            case Op():
                yield from _statement(construct, contexts)
            case Operand():
                yield from _operand(construct, contexts)
            case Dtype():
                yield from _between((_SIN, _LAYER), Context, dtype=construct)
            case Change():
                yield from _change(construct)
    yield from _hidden_intermediates(contexts)
    yield from models(contexts)


def plainest(construct: Construct) -> Iterator[Program]:
    """The plainest program of a construct, with no context unless it is a way to enter one."""
    match construct:
        case Form():
            yield _entered(Context.NO_GRAD, construct)
        case Op() if construct not in (*FAILURES, *TRITON_OPS):
            yield Program((_MUL, Step(construct), _ADD))
        case Enclosure():
            yield Program((_MUL, Scope(construct, (_work(construct),)), _ADD))
        case Operand():
            yield Program((Step(Op.MUL, construct),))


def models(contexts: Contexts) -> Iterator[Program]:
    """A model run wholly in a block, and a teacher in a block beside its student."""
    for context, form in itertools.product(contexts, (Form.WITH, Form.DECORATOR)):
        yield Program((Block(context, (_LAYER, _SIN), form),))
        teacher = Block(context, (Step(Op.MUL, Operand.WEIGHT, returned=False),), form)
        for calls in (("grad", "no_grad"), ("no_grad", "grad")):
            yield Program((teacher, Step(Op.LAYER, Operand.UNTRACKED, False), _JOIN), calls=calls)


def _against(context: Context, *body: Node, **options: Any) -> Program:
    """Called twice, since caches show only then, in the mode that the context switches from."""
    return Program(body, calls=("no_grad" if context.turns_on else "grad",) * 2, **options)


def _between(inner: Body, contexts: Contexts | type[Context], **options: Any) -> Iterator[Program]:
    for context in contexts:
        yield _against(context, _MUL, Block(context, (_MUL, *inner)), _ADD, **options)


def _statement(op: Op, contexts: Contexts) -> Iterator[Program]:
    step, hidden = Step(op), Step(op, returned=False)
    yield from _between((step,), Context)
    yield Program((_HIDDEN, hidden, _SIN), calls=("grad",))
    yield Program((_HIDDEN, _SIN, _BREAK, replace(step, operand=Operand.EARLIER)), calls=("grad",))
    for context in contexts:
        # On a tensor from before the block, on an input, and on the block's result.
        if not (op in WRITING_OPS and context is Context.INFERENCE):
            yield _against(context, Block(context, (_MUL,)), step, _ADD)
        if not (op in WRITING_OPS and context.turns_on):
            yield _against(context, Block(context, (step,)), _ADD)
        if not context.turns_on:
            yield _against(context, _HIDDEN, Block(context, (hidden,)), _ADD)


def _failure(step: Step, contexts: Contexts) -> Iterator[Program]:
    """Not caught, caught inside the block, and caught outside it."""
    for context in Context:
        yield _against(context, Block(context, (_MUL, step)))
    for context in contexts:
        yield _against(context, Block(context, (Scope(Enclosure.TRY, (_MUL, step)), _MUL)), _ADD)
        yield _against(context, Scope(Enclosure.TRY, (Block(context, (_MUL, step)),)), _ADD)
        yield _against(context, Block(context, (_MUL, _BREAK, _MUL, step)))


def _entered(context: Context, form: Form) -> Program:
    return _against(context, _MUL, Block(context, (_MUL, _PROBE), form), _ADD)


def _form(form: Form, contexts: Contexts) -> Iterator[Program]:
    for context in Context:
        yield _entered(context, form)
    for context in contexts:
        block = Block(context, (_MUL,), form)
        yield _against(context, _MUL, _BREAK, block, _ADD)
        yield _against(context, Block(context, (_MUL, _BREAK, _MUL), form), _ADD)
        yield _against(context, Block(context, (Block(context.opposite, (_MUL,)),), form), _ADD)
        raising = Block(context, (_MUL, Step(Op.RAISE)), form)
        yield _against(context, Scope(Enclosure.TRY, (raising,)), _ADD)


def _work(kind: Enclosure) -> Step:
    return _LAYER if kind is Enclosure.AUTOCAST else _SIN


def _enclosure(kind: Enclosure, contexts: Contexts) -> Iterator[Program]:
    work = _work(kind)
    for context in Context:
        yield _against(context, _MUL, Block(context, (Scope(kind, (work,)),)), _ADD)
    for context in contexts:
        # With a second use outside the block, so that a transform has something to differentiate.
        again = replace(work, operand=Operand.EARLIER)
        yield _against(context, Scope(kind, (Block(context, (work,)), again, _JOIN)), _ADD)
        if kind in (Enclosure.LOOP, Enclosure.TRY, Enclosure.AUTOCAST, Enclosure.CHECKPOINT):
            yield _against(context, Block(context, (Scope(kind, (_MUL, _BREAK, _MUL)),)), _ADD)


def _operand(operand: Operand, contexts: Contexts) -> Iterator[Program]:
    mul, view, update = (Step(op, operand) for op in (Op.MUL, Op.VIEW, Op.UPDATE))
    for context in Context:
        yield _against(context, _MUL, Block(context, (mul,)), _MUL)
    for context in contexts:
        viewed = replace(view, op=Op.CHUNK) if operand is Operand.JAGGED else view
        yield _against(context, Block(context, (viewed,)), _MUL)
        # Eager rejects an update of a leaf with grad on, and of an inference tensor outside.
        if context is Context.INFERENCE or not (context.turns_on or operand is Operand.INFERENCE):
            yield _against(context, Block(context, (update,)), mul)


def _change(change: Change) -> Iterator[Program]:
    inner: Body = (_MUL,)
    if change in MODEL_CHANGES:
        inner = (Step(Op.NORM if change is Change.TRAIN else Op.LAYER, Operand.UNTRACKED),)
    calls = ("grad",) * 3
    yield Program(inner, calls=calls, change=change)
    for context in Context:
        yield Program((Block(context, inner), *inner, _ADD), calls=calls, change=change)


def _hidden_intermediates(contexts: Contexts) -> Iterator[Program]:
    """The same expression inside and outside a block, and views of what is not returned."""
    same = Step(Op.MUL, Operand.TRACKED, returned=False)
    for context in contexts:
        for body in ((Block(context, (same,)), same), (same, Block(context, (same,)))):
            program = _against(context, *body, _JOIN)
            yield replace(program, calls=program.calls * 2)
        base = Step(Op.SIN, Operand.EARLIER)
        yield _against(context, _HIDDEN, Block(context, (_VIEW,)), base)
        yield _against(context, _HIDDEN, _VIEW, Block(context, (_VIEW,)), base)
        if not context.turns_on:
            yield _against(context, _HIDDEN, _VIEW, Block(context, (_UPDATE,)), base)
            yield _against(context, _HIDDEN, Block(context, (_UPDATE,)), _SIN)
