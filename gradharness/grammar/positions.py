"""Where a program's contexts sit, in the words of the report's heat map."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum

from gradharness.grammar.functions import split_decorators
from gradharness.grammar.printer import is_module
from gradharness.grammar.tree import BareCall, Block, Context, Form, Node, Program, Scope


class Position(StrEnum):
    PART = "around part of the body"
    WHOLE = "around the whole body"
    NESTED = "nested"
    SEQUENCE = "in sequence"
    DECORATOR = "decorator"
    BARE_DECORATOR = "decorator, no parentheses"
    HELPER = "decorator on a helper"
    BARE_HELPER = "decorator on a helper, no parentheses"
    BARE_CALL = "bare call"
    FORWARD = "in a module's forward"
    AROUND_CALL = "around a call"


def placements(program: Program) -> set[tuple[Context, Position]]:
    decorators, body = split_decorators(program.body)
    found = set(_in_body(body, nested=bool(decorators)))
    for block in decorators:
        bare = block.form is Form.BARE_DECORATOR
        found.add((block.context, Position.BARE_DECORATOR if bare else Position.DECORATOR))
    if is_module(program):
        found |= {(context, Position.FORWARD) for context, _ in found}
    return found


def _in_body(body: tuple[Node, ...], nested: bool) -> Iterator[tuple[Context, Position]]:
    blocks = sum(isinstance(node, Block) for node in body)
    for node in body:
        if isinstance(node, BareCall):
            yield node.context, Position.BARE_CALL
        elif isinstance(node, Block):
            yield node.context, _position(node, nested, blocks, len(body))
            yield from _in_body(node.body, nested=True)
        elif isinstance(node, Scope):
            yield from _in_body(node.body, nested)


def _position(block: Block, nested: bool, blocks: int, siblings: int) -> Position:
    by_form = {
        Form.AROUND_CALL: Position.AROUND_CALL,
        Form.DECORATOR: Position.HELPER,
        Form.BARE_DECORATOR: Position.BARE_HELPER,
    }
    if block.form in by_form:
        return by_form[block.form]
    if nested:
        return Position.NESTED
    if blocks > 1:
        return Position.SEQUENCE
    return Position.PART if siblings > 1 else Position.WHOLE
