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

# In an operator's code, the Python value that may change between calls.
VALUE = "{value}"


@dataclass(frozen=True)
class Operator:
    """One call of an operator, module or optimizer, for which the statement `operator` stands."""

    name: str
    # An expression of its inputs, and of `{a}`, `{last}` and `{earlier}` as in any statement.
    # Lines of statements may come before it.
    code: str
    # Each input's name and the expression that makes it.
    inputs: tuple[str, ...]
    makes: tuple[str, ...]
    # The statements of its kind, which the reducer tries in its place.
    plainer: tuple[str, ...] = ()
    # What it needs in the module's `__init__`.
    state: str = ""
    # Makes a tensor like its operand, so that the reducer can drop the statements that made that.
    operand: str = ""
    # What `VALUE` is in each call in turn; and the argument, attribute or global that holds it.
    values: tuple[str, ...] = ()
    holder: str = ""

    @property
    def varies(self) -> bool:
        return len(self.values) > 1

    @property
    def source(self) -> str:
        return self.code.replace(VALUE, self.holder if self.varies else "".join(self.values))

    @property
    def assignments(self) -> dict[str, str]:
        """What `make_inputs` sets for it. The names among those are the function's inputs."""
        assigned = dict(zip(self.inputs, self.makes, strict=True))
        if self.varies:
            assigned[self.holder] = f"({', '.join(self.values)})[call % {len(self.values)}]"
        return {k.replace("self.", "fn."): v.replace("self.", "fn.") for k, v in assigned.items()}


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
    return json.dumps(program, separators=(",", ":"), default=_filled)


def _filled(node: object) -> dict[str, Any]:
    """Most programs have no operator and no drawn input, and are stored by the thousand."""
    return {name: value for name, value in fields_of(node).items() if value not in (None, "")}


def decode(text: str) -> Program:
    program: Program = json.loads(text, object_hook=_node)
    return program


# Statements that stored programs may have, and that are now calls of an operator like any other.
RETIRED = {
    "round_trip": Operator("to", "{a}.double().to({a}.dtype)", (), (), ("clone",)),
    "cat": Operator("cat", "torch.cat([{a}])", (), (), ("clone",)),
    "gather": Operator("__getitem__", "{a}[[1, 1]]", (), (), ("clone",)),
    "spread": Operator("std", "{a}.std(0, keepdim=True)", (), (), ("sin",)),
}


def _node(fields: dict[str, Any]) -> Any:
    """Each class is known by a field that the later ones lack."""
    marks = {"calls": Program, "op": Step, "kind": Scope, "form": Block, "context": BareCall}
    marks |= {"makes": Operator}
    cls = next(cls for mark, cls in marks.items() if mark in fields)
    if fields.get("op") in RETIRED:
        fields |= {"op": "operator", "operator": RETIRED[fields["op"]]}
    # In a program that was stored earlier, one operator serves all of its statements.
    shared = fields.pop("operator", None) if cls is Program else None
    node = cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})
    return each_step(node, lambda step: replace(step, operator=shared)) if shared else node
