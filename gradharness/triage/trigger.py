"""A trigger: the things a program needs to show a fault, as a set of words.

Order and repetition are left out, since programs that differ only in those are nearly
always spellings of one fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from gradharness.core.case import AMBIENT_MODES
from gradharness.grammar.constructs import CONSTRUCTS
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Body,
    Context,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Scope,
    Step,
    nodes,
)

WORDS = frozenset(
    {
        *map(str, [*Context, *Form, *Op, *CONSTRUCTS]),
        *(f"under_{mode}" for mode in AMBIENT_MODES),
        *("bare_call", "module", "nested", "untracked", "several_calls"),
    }
    - {str(Form.WITH), str(Op.MUL), "under_grad"}
)


def of_program(program: Program) -> tuple[str, ...]:
    words = set(of_calls(program.calls)) | ({"module"} if program.module else set())
    words |= {program.dtype, program.change}
    for node in nodes(program.body):
        match node:
            case Step(op, operand):
                words |= {op, "untracked" if operand is Operand.UNTRACKED else operand}
            case Scope(kind):
                words.add(kind)
            case BareCall(context):
                words |= {context, "bare_call"}
            case Block(context, body, form):
                words |= {context, form, *("nested" for inner in body if isinstance(inner, Block))}
    return tuple(sorted(WORDS.intersection(map(str, words))))


def of_calls(calls: Sequence[str]) -> list[str]:
    words = [f"under_{calls[-1]}", *["several_calls"] * (len(calls) > 1)]
    return [word for word in words if word in WORDS]


def programs_from(words: Set[str], ambient: str) -> Iterator[Program]:
    """The programs of one statement and at most one context that these words allow."""
    for step in (Step(op) for op in Op if op is Op.MUL or op in words):
        yield Program((step,), calls=(ambient,))
        for context in (context for context in Context if context in words):
            yield Program((Block(context, (step,)),), calls=(ambient,))


def without_contexts(program: Program) -> Program:
    """The control: the same statements, with no context in or around them."""

    def statements(body: Body) -> Iterator[Node]:
        for node in body:
            if isinstance(node, Block):
                yield from statements(node.body)
            elif isinstance(node, Scope):
                yield replace(node, body=tuple(statements(node.body)))
            elif isinstance(node, Step):
                yield node

    calls = ("grad",) * len(program.calls)
    return replace(program, body=tuple(statements(program.body)), calls=calls)
