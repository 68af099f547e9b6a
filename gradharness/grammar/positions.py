"""Where a program's contexts sit, and what they meet: the cells of the report's heat maps."""

from collections.abc import Iterator

from gradharness.grammar.constructs import FORMS, PAIRED
from gradharness.grammar.constructs.forms import split_decorators
from gradharness.grammar.printer import is_module
from gradharness.grammar.tree import BareCall, Block, Body, Program, Scope, Step

_PART, _WHOLE = "around part of the body", "around the whole body"
_NESTED, _SEQUENCE = "nested", "in sequence"
_DECORATOR, _BARE_DECORATOR = "decorator", "decorator, no parentheses"
_BARE_CALL, _FORWARD = "bare call", "in a module's forward"
_PAIRED = {construct.name for construct in PAIRED}

POSITIONS = (
    *(_PART, _WHOLE, _NESTED, _SEQUENCE, _DECORATOR, _BARE_DECORATOR),
    *(form.position for form in FORMS if form.position),
    *(_BARE_CALL, _FORWARD),
)


def placements(program: Program) -> set[tuple[str, str]]:
    """Each context with each position that it has."""
    decorators, body = split_decorators(program.body)
    found = set(_in_body(body, nested=bool(decorators)))
    for block in decorators:
        found.add((block.context, _DECORATOR if FORMS[block.form].parentheses else _BARE_DECORATOR))
    if is_module(program):
        found |= {(context, _FORWARD) for context, _ in found}
    return found


def pairs(program: Program) -> set[tuple[str, str]]:
    """Each context with each construct, other than a basic one, that lies around or inside it."""
    found = _pairs(program.body, (), program.options)
    return {(context, name) for context, name in found if name in _PAIRED}


def _in_body(body: Body, nested: bool) -> Iterator[tuple[str, str]]:
    blocks = sum(isinstance(node, Block) for node in body)
    plain = _NESTED if nested else _SEQUENCE if blocks > 1 else _PART if len(body) > 1 else _WHOLE
    for node in body:
        if isinstance(node, BareCall):
            yield node.context, _BARE_CALL
        elif isinstance(node, Block):
            yield node.context, FORMS[node.form].position or plain
            yield from _in_body(node.body, nested=True)
        elif isinstance(node, Scope):
            yield from _in_body(node.body, nested)


def _pairs(
    body: Body, contexts: tuple[str, ...], around: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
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
