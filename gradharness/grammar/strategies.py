"""Hypothesis strategies for programs too large to enumerate."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from gradharness.core.case import AMBIENT_MODES, DEFAULT_CALLS
from gradharness.core.registry import Registry
from gradharness.grammar.constructs import (
    CHANGES,
    CONTEXTS,
    DTYPES,
    ENCLOSURES,
    FORMS,
    OPERANDS,
    STATEMENTS,
    computes,
    has_state,
)
from gradharness.grammar.constructs.forms import basic_forms
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import BareCall, Block, Body, Node, Program, Scope, Step, steps


def _favoured(constructs: Iterable[Construct]) -> list[str]:
    """Each name as often as its weight says."""
    runs = itertools.groupby(constructs, lambda construct: construct.weight)
    return [name for weight, run in runs for name in [each.name for each in run] * weight]


@functools.cache
def _any_of(kind: Registry[Any], *more: str) -> st.SearchStrategy[str]:
    """Repeats are weights. Triton is left out, since it is an extra."""
    drawn = [each for each in kind if each.drawn and not getattr(each, "interpreted_by", ())]
    plain = [each.name for each in drawn if each.for_all]
    return st.sampled_from([*_favoured(kind), *more, *plain])


_BASIC_OPS = [statement.name for statement in STATEMENTS if statement.basic] * 3
_KINDS = st.sampled_from([*["step"] * 12, *["block"] * 10, "bare call", "scope", "scope"])
_MOSTLY_TRUE = st.sampled_from([True] * 5 + [False])
_CONTEXTS = st.sampled_from(CONTEXTS.names)


@st.composite
def statements(draw: st.DrawFn) -> Body:
    """A step, after what it most often needs for eager to accept it."""
    statement = STATEMENTS[op := draw(_any_of(STATEMENTS, *_BASIC_OPS))]
    operand = draw(_any_of(OPERANDS)) if "{a}" in statement.code else "last"
    step = Step(op, operand, draw(_MOSTLY_TRUE))
    if not OPERANDS[operand].takes_any_op:
        return replace(step, op="mul"), Step("mul", "x")
    if (statement.writes or statement.in_place) and draw(_MOSTLY_TRUE):
        return replace(step, op="mul"), Step(op)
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
            body.append(draw(_around(draw(bodies(inner)), kind == "scope")))
    return tuple(body)


@st.composite
def _around(draw: st.DrawFn, body: Body, is_scope: bool) -> Node:
    if is_scope:
        return Scope(draw(_any_of(ENCLOSURES)), body)
    context = draw(_CONTEXTS)
    others = [form.name for form in FORMS if not form.basic and form.for_all]
    forms = ["with"] * 8 + basic_forms(CONTEXTS[context]) * 2 + others
    return Block(context, body, draw(st.sampled_from(forms)))


@st.composite
def programs(draw: st.DrawFn, smallest: int = 3, largest: int = 9) -> Program:
    """Each has `make_inputs`, and only constructs that every torch has."""
    body = draw(bodies(draw(st.integers(smallest, largest))).filter(computes))
    calls = DEFAULT_CALLS
    if not draw(_MOSTLY_TRUE):
        calls = tuple(draw(st.lists(st.sampled_from(AMBIENT_MODES), min_size=1, max_size=5)))
    program = Program(body, module=not draw(_MOSTLY_TRUE), calls=calls)
    if not draw(_MOSTLY_TRUE):
        program = replace(program, dtype=draw(st.sampled_from(DTYPES.names)))
    if not draw(_MOSTLY_TRUE):
        program = replace(program, change=draw(st.sampled_from(_changes(body))))
    return program


def _changes(body: Body) -> list[str]:
    """The state and the other inputs have one shape, so beside them the input keeps its own."""
    stateful = has_state(body)
    only_x = not stateful and all(step.operand in ("last", "x") for step in steps(body))
    return [
        change.name
        for change in CHANGES
        if not change.basic and (stateful or not change.of_model) and (only_x or not change.make)
    ]
