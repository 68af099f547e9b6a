"""Hypothesis strategies for programs too large to enumerate."""

from __future__ import annotations

from dataclasses import replace

from hypothesis import strategies as st

from gradharness.core.case import AMBIENT_MODES, DEFAULT_CALLS
from gradharness.grammar import tree
from gradharness.grammar.tree import (
    MODEL_CHANGES,
    PLAIN_FORMS,
    PLAIN_OPS,
    TRITON_OPS,
    WRITING_OPS,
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
    computes,
    forms,
    has_state,
)

# Repeats are weights. Triton is left out, since it is an extra.
_OPS = st.sampled_from(
    [*[Op.MUL] * 12, *[Op.ADD] * 4, *PLAIN_OPS * 3, *(op for op in Op if op not in TRITON_OPS)]
)
_OPERANDS = st.sampled_from(
    [*[Operand.LAST] * 24, *[Operand.TRACKED, Operand.UNTRACKED, Operand.EARLIER] * 2, *Operand]
)
_KINDS = st.sampled_from([*["step"] * 12, *["block"] * 10, "bare call", "scope", "scope"])
_MOSTLY_TRUE = st.sampled_from([True] * 5 + [False])
_CONTEXTS = st.sampled_from(Context)

_NO_OPERAND = (Op.PROBE, Op.BREAK, Op.RETURN, Op.RAISE)
_IN_PLACE = (*WRITING_OPS, Op.DETACH_IN_PLACE)


@st.composite
def statements(draw: st.DrawFn) -> Body:
    """A step, after what it most often needs for eager to accept it."""
    op = draw(_OPS)
    operand = Operand.LAST if op in _NO_OPERAND else draw(_OPERANDS)
    step = Step(op, operand, draw(_MOSTLY_TRUE))
    if operand is Operand.JAGGED:
        # Few ops take a nested tensor, so it is not left as the latest.
        return Step(Op.MUL, operand, step.returned), Step(Op.MUL, Operand.TRACKED)
    if op in _IN_PLACE and draw(_MOSTLY_TRUE):
        return Step(Op.MUL, operand, step.returned), Step(op)
    return (step,)


@st.composite
def bodies(draw: st.DrawFn, size: int) -> Body:
    """A body of `size` draws, each of which is one node or two."""
    body: list[Node] = []
    while size:
        kind, size = draw(_KINDS), size - 1
        if kind == "bare call":
            body.append(BareCall(draw(_CONTEXTS)))
        elif kind == "step" or not size:
            body += draw(statements())
        else:
            size -= (inner := draw(st.integers(1, size)))
            body.append(draw(_around(draw(bodies(inner)), is_scope=kind == "scope")))
    return tuple(body)


@st.composite
def _around(draw: st.DrawFn, body: Body, is_scope: bool) -> Node:
    if is_scope:
        return Scope(draw(st.sampled_from(Enclosure)), body)
    context = draw(_CONTEXTS)
    others = [form for form in Form if form not in PLAIN_FORMS]
    return Block(
        context, body, draw(st.sampled_from([Form.WITH] * 8 + forms(context) * 2 + others))
    )


@st.composite
def programs(draw: st.DrawFn, smallest: int = 3, largest: int = 9) -> Program:
    body = draw(bodies(draw(st.integers(smallest, largest))).filter(computes))
    calls = DEFAULT_CALLS
    if not draw(_MOSTLY_TRUE):
        calls = tuple(draw(st.lists(st.sampled_from(AMBIENT_MODES), min_size=1, max_size=5)))
    program = Program(body, module=not draw(_MOSTLY_TRUE), calls=calls)
    if not draw(_MOSTLY_TRUE):
        program = replace(program, dtype=draw(st.sampled_from(Dtype)))
    if not draw(_MOSTLY_TRUE):
        program = replace(program, change=draw(st.sampled_from(_changes(body))))
    return program


def _changes(body: Body) -> list[Change]:
    """The state and the other inputs have one shape, so beside them the input keeps its own."""
    changes = [Change.INPUT_GAINS, Change.INPUT_LOSES]
    if has_state(body):
        return [*changes, *MODEL_CHANGES]
    alone = all(step.operand in (Operand.LAST, Operand.TRACKED) for step in tree.steps(body))
    return changes + [Change.SHAPE] * alone
