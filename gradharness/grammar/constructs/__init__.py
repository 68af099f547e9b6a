"""One record for each construct, by kind. Every stage reads these, and lists none of its own."""

import itertools

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.contexts import CONTEXTS
from gradharness.grammar.constructs.enclosures import ENCLOSURES
from gradharness.grammar.constructs.forms import FORMS
from gradharness.grammar.constructs.histories import HISTORIES
from gradharness.grammar.constructs.operands import OPERANDS
from gradharness.grammar.constructs.options import CHANGES, DTYPES
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.constructs.settings import SETTINGS
from gradharness.grammar.constructs.statements import STATEMENTS
from gradharness.grammar.tree import Body, Program, nodes, operators, steps

__all__ = [
    "CHANGES",
    "CONSTRUCTS",
    "CONTEXTS",
    "DTYPES",
    "ENCLOSURES",
    "FORMS",
    "HISTORIES",
    "OPERANDS",
    "PAIRED",
    "SETTINGS",
    "STATEMENTS",
    "computes",
    "has_state",
    "used",
]

CONSTRUCTS: Registry[Construct] = Registry(
    *itertools.chain(
        CONTEXTS, FORMS, ENCLOSURES, STATEMENTS, OPERANDS, DTYPES, CHANGES, HISTORIES, SETTINGS
    )
)
# Those that the standard suite pairs with every context.
PAIRED = [construct for construct in CONSTRUCTS if construct.drawn and not construct.basic]


def used(program: Program) -> list[Construct]:
    """In the order of `CONSTRUCTS`."""
    names = {v for node in nodes(program.body) for v in vars(node).values() if isinstance(v, str)}
    names.update(program.options)
    return [CONSTRUCTS[name] for name in sorted(names, key=CONSTRUCTS.rank)]


def computes(body: Body) -> bool:
    return any(STATEMENTS[step.op].computes for step in steps(body))


def has_state(body: Body) -> bool:
    own = (STATEMENTS[step.op].state or OPERANDS[step.operand].state for step in steps(body))
    return any(own) or any("self." in operator.source for operator in operators(body))
