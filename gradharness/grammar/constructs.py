"""The constructs: all that the grammar has beyond plain statements in plain blocks."""

from __future__ import annotations

from collections.abc import Iterator

from gradharness.grammar.tree import (
    PLAIN_FORMS,
    PLAIN_OPS,
    BareCall,
    Block,
    Body,
    Change,
    Context,
    Dtype,
    Enclosure,
    Form,
    Op,
    Operand,
    Program,
    Scope,
    Step,
    nodes,
)

Construct = Op | Operand | Form | Enclosure | Dtype | Change

_PLAIN = {
    *(*PLAIN_OPS, *PLAIN_FORMS, Dtype.FLOAT32, Change.NONE),
    *(Operand.LAST, Operand.TRACKED, Operand.UNTRACKED),
}
CONSTRUCTS: tuple[Construct, ...] = tuple(
    construct
    for construct in (*Form, *Enclosure, *Op, *Operand, *Dtype, *Change)
    if construct not in _PLAIN
)


# The code of each of these holds that of the other.
BUILT_ON: dict[Construct, Construct] = {
    **dict.fromkeys((Op.HOOK, Op.RETAIN, Op.GRAD, Op.BACKWARD), Op.READ),
    **dict.fromkeys((Op.DATA_UPDATE, Op.DATA_ASSIGN), Op.DATA),
    **dict.fromkeys((Op.PROBING_FUNCTION, Op.DIRTY_FUNCTION, Op.TRITON_FUNCTION), Op.FUNCTION),
    Enclosure.VJP: Enclosure.FUNC_GRAD,
}


def used(program: Program) -> list[Construct]:
    """In the order of `CONSTRUCTS`."""
    found: set[Construct] = {program.dtype, program.change}
    for node in nodes(program.body):
        match node:
            case Step(op, operand):
                found |= {op, operand}
            case Block(form=part) | Scope(kind=part):
                found.add(part)
    return [construct for construct in CONSTRUCTS if construct in found]


def pairs(program: Program) -> set[tuple[Context, Construct]]:
    """Each construct with each context that lies around it or inside it."""
    found = _pairs(program.body, (), (program.dtype, program.change))
    return {(context, construct) for context, construct in found if construct not in _PLAIN}


def _pairs(
    body: Body, contexts: tuple[Context, ...], around: tuple[Construct, ...]
) -> Iterator[tuple[Context, Construct]]:
    for node in body:
        match node:
            case Step(op, operand):
                yield from ((context, part) for context in contexts for part in (op, operand))
            case BareCall(context):
                yield from ((context, construct) for construct in around)
            case Block(context, inner, form):
                yield from ((context, construct) for construct in (*around, form))
                yield from _pairs(inner, (*contexts, context), around)
            case Scope(kind, inner):
                yield from ((context, kind) for context in contexts)
                yield from _pairs(inner, contexts, (*around, kind))
