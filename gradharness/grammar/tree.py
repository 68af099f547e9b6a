"""A generated program, as an immutable tree. Its strings are the names of constructs.

Statements have no variables in them. Each works on the latest tensor, or on an input, so any of
them can be dropped and the rest is still a program.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from gradharness.core.case import DEFAULT_CALLS
from gradharness.core.result import fields_of


@dataclass(frozen=True)
class Operator:
    """One call of one of torch's operators, for which the statement `operator` stands."""

    name: str
    # An expression of its inputs, and of `{a}`, `{last}` and `{earlier}` as in any statement.
    code: str
    # Each input's name and the expression that makes it.
    inputs: tuple[str, ...]
    makes: tuple[str, ...]
    # The statements of its kind, which the reducer tries in its place.
    plainer: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    op: str
    operand: str = "last"
    returned: bool = True
    operator: Operator | None = None

    def __post_init__(self) -> None:
        """Clears what would not be printed, so that one text has one tree."""
        if self.op != "operator":
            vars(self).update(operator=None)


@dataclass(frozen=True)
class BareCall:
    """A context that is called and not entered."""

    context: str


@dataclass(frozen=True)
class Block:
    context: str
    body: tuple[Node, ...]
    form: str = "with"


@dataclass(frozen=True)
class Scope:
    """Statements in an enclosure."""

    kind: str
    body: tuple[Node, ...]


Node = Step | BareCall | Block | Scope
Body = tuple[Node, ...]


@dataclass(frozen=True)
class Program:
    body: Body
    # Whether the body is a module's `forward`. It is one anyway if it uses a module's state.
    module: bool = False
    calls: tuple[str, ...] = DEFAULT_CALLS
    dtype: str = "float32"
    change: str = "none"
    # What the caller does, in place of `calls` and `change`.
    history: str = "calls"
    setting: str = "defaults"
    # The expression that makes the input x, if that is not the usual matrix.
    x: str = ""

    def __post_init__(self) -> None:
        """Clears what would not be printed, so that one text has one tree."""
        if self.has_history:
            vars(self).update(calls=("grad",), change=Program.change)

    @property
    def has_history(self) -> bool:
        return self.history != Program.history

    @property
    def options(self) -> tuple[str, ...]:
        return self.dtype, self.change, self.history, self.setting


MUL, ADD, SIN = Step("mul"), Step("add"), Step("sin")
VIEW, UPDATE, PROBE, BREAK = Step("view"), Step("update"), Step("probe"), Step("break")


def nodes(body: Body) -> Iterator[Node]:
    """Every node, each before its body."""
    for node in body:
        yield node
        if isinstance(node, Block | Scope):
            yield from nodes(node.body)


def steps(body: Body) -> Iterator[Step]:
    return (node for node in nodes(body) if isinstance(node, Step))


def operators(body: Body) -> list[Operator]:
    return list(dict.fromkeys(step.operator for step in steps(body) if step.operator))


def each_step(program: Program, change: Callable[[Step], Step]) -> Program:
    def visit(body: Body) -> Iterator[Node]:
        for node in body:
            if isinstance(node, Block | Scope):
                yield replace(node, body=tuple(visit(node.body)))
            else:
                yield change(node) if isinstance(node, Step) else node

    return replace(program, body=tuple(visit(program.body)))


def contexts(body: Body) -> list[str]:
    return [node.context for node in nodes(body) if isinstance(node, Block | BareCall)]


def encode(program: Program) -> str:
    return json.dumps(program, separators=(",", ":"), default=fields_of)


def decode(text: str) -> Program:
    program: Program = json.loads(text, object_hook=_node)
    return program


def _node(fields: dict[str, Any]) -> Any:
    """Each class is known by a field that the later ones lack."""
    marks = {"calls": Program, "op": Step, "kind": Scope, "form": Block, "context": BareCall}
    marks |= {"makes": Operator}
    cls = next(cls for mark, cls in marks.items() if mark in fields)
    # In a program that was stored earlier, one operator serves all of its statements.
    shared = fields.pop("operator", None) if cls is Program else None
    node = cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})
    return each_step(node, lambda step: replace(step, operator=shared)) if shared else node
