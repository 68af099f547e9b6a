"""Hypothesis strategies for programs too large to enumerate."""

from __future__ import annotations

from hypothesis import strategies as st

from gradharness.case import AMBIENT_MODES, DEFAULT_CALLS
from gradharness.generate.tree import (
    BareCall,
    Block,
    Context,
    Node,
    Op,
    Operand,
    Program,
    Step,
    computes,
    forms,
)

# Repeats are weights. Every value can still be drawn.
_OPS = st.sampled_from([Op.MUL, Op.MUL, Op.ADD, *Op])
_OPERANDS = st.sampled_from([Operand.LAST] * 3 + list(Operand))
_MOSTLY_TRUE = st.sampled_from([True] * 5 + [False])
_CONTEXTS = st.sampled_from(Context)


@st.composite
def steps(draw: st.DrawFn) -> Step:
    op = draw(_OPS)
    operand = Operand.LAST if op in (Op.PROBE, Op.BREAK) else draw(_OPERANDS)
    return Step(op, operand, op in (Op.UPDATE, Op.BREAK) or draw(_MOSTLY_TRUE))


@st.composite
def bodies(draw: st.DrawFn, size: int) -> tuple[Node, ...]:
    """A body of exactly `size` nodes."""
    body: list[Node] = []
    while size:
        kind = draw(st.sampled_from(["step"] * 6 + ["block"] * 5 + ["bare call"]))
        if kind == "block" and size > 1:
            inner, context = draw(st.integers(1, size - 1)), draw(_CONTEXTS)
            form = draw(st.sampled_from(forms(context)[:1] * 2 + forms(context)))
            body.append(Block(context, draw(bodies(inner)), form))
            size -= inner
        else:
            body.append(BareCall(draw(_CONTEXTS)) if kind == "bare call" else draw(steps()))
        size -= 1
    return tuple(body)


@st.composite
def programs(draw: st.DrawFn, smallest: int = 3, largest: int = 9) -> Program:
    body = draw(bodies(draw(st.integers(smallest, largest))).filter(computes))
    calls = DEFAULT_CALLS
    if not draw(_MOSTLY_TRUE):
        calls = tuple(draw(st.lists(st.sampled_from(AMBIENT_MODES), min_size=1, max_size=5)))
    return Program(body, module=not draw(_MOSTLY_TRUE), calls=calls)
