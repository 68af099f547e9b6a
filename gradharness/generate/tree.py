"""A generated program, as an immutable tree.

Statements have no names in them. Each works on the latest tensor, or on an input, so any of them
can be dropped and the rest is still a program.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from gradharness.case import DEFAULT_CALLS


class Context(StrEnum):
    """Simplest first, here and in the other enums: shrinking moves towards the top."""

    NO_GRAD = "no_grad"
    ENABLE_GRAD = "enable_grad"
    GRAD_OFF = "set_grad_enabled_false"
    GRAD_ON = "set_grad_enabled_true"
    INFERENCE = "inference_mode"
    INFERENCE_OFF = "inference_mode_false"


# The contexts that also work as a decorator with no parentheses.
BARE_DECORATORS = (Context.NO_GRAD, Context.ENABLE_GRAD, Context.INFERENCE)


class Form(StrEnum):
    WITH = "with"
    # A `with` around the call of a helper that holds the body.
    AROUND_CALL = "around"
    # On the enclosing function if the block is the whole of it, and otherwise on a helper.
    DECORATOR = "decorator"
    BARE_DECORATOR = "bare_decorator"


class Op(StrEnum):
    MUL = "mul"
    ADD = "add"
    SIN = "sin"
    VIEW = "view"
    UPDATE = "update"
    PROBE = "probe"
    BREAK = "break"


class Operand(StrEnum):
    # The latest tensor made, which at first is the tracked input.
    LAST = "last"
    TRACKED = "x"
    UNTRACKED = "data"


@dataclass(frozen=True)
class Step:
    op: Op
    operand: Operand = Operand.LAST
    returned: bool = True


@dataclass(frozen=True)
class BareCall:
    """A context that is called and not entered. Only `set_grad_enabled` has an effect so."""

    context: Context


@dataclass(frozen=True)
class Block:
    context: Context
    body: tuple[Node, ...]
    form: Form = Form.WITH


Node = Step | BareCall | Block


@dataclass(frozen=True)
class Program:
    body: tuple[Node, ...]
    # Whether the body is a module's `forward` rather than a function.
    module: bool = False
    calls: tuple[str, ...] = DEFAULT_CALLS


def forms(context: Context) -> list[Form]:
    return [form for form in Form if form is not Form.BARE_DECORATOR or context in BARE_DECORATORS]


def nodes(body: tuple[Node, ...]) -> Iterator[Node]:
    """Every node, each block before its body."""
    for node in body:
        yield node
        if isinstance(node, Block):
            yield from nodes(node.body)


def computes(body: tuple[Node, ...]) -> bool:
    """Whether there is a tensor op, without which a compiler has nothing to compile."""
    return any(isinstance(n, Step) and n.op not in (Op.PROBE, Op.BREAK) for n in nodes(body))


def encode(program: Program) -> str:
    return json.dumps(asdict(program), separators=(",", ":"))


def decode(text: str) -> Program:
    data = json.loads(text)
    return Program(tuple(map(_decode_node, data["body"])), data["module"], tuple(data["calls"]))


def _decode_node(data: dict[str, Any]) -> Node:
    if "op" in data:
        return Step(Op(data["op"]), Operand(data["operand"]), data["returned"])
    if "body" in data:
        body = tuple(map(_decode_node, data["body"]))
        return Block(Context(data["context"]), body, Form(data["form"]))
    return BareCall(Context(data["context"]))
