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

from gradharness.core.case import DEFAULT_CALLS


class Context(StrEnum):
    """Simplest first, here and in the other enums: shrinking moves towards the top."""

    NO_GRAD = "no_grad"
    ENABLE_GRAD = "enable_grad"
    GRAD_OFF = "set_grad_enabled_false"
    GRAD_ON = "set_grad_enabled_true"
    INFERENCE = "inference_mode"
    INFERENCE_OFF = "inference_mode_false"

    @property
    def turns_on(self) -> bool:
        return self in (Context.ENABLE_GRAD, Context.GRAD_ON, Context.INFERENCE_OFF)

    @property
    def opposite(self) -> Context:
        """The plainest context that switches the other way."""
        return Context.NO_GRAD if self.turns_on else Context.ENABLE_GRAD


# The contexts that also work as a decorator with no parentheses.
BARE_DECORATORS = (Context.NO_GRAD, Context.ENABLE_GRAD, Context.INFERENCE)


class Form(StrEnum):
    """How a context is entered."""

    WITH = "with"
    # A `with` around the call of a helper that holds the body.
    AROUND_CALL = "around"
    # On the enclosing function if the block is the whole of it, and otherwise on a helper.
    DECORATOR = "decorator"
    BARE_DECORATOR = "bare_decorator"
    # One of several items in a `with`.
    ITEMS = "items"
    # Made at the top of the function, and entered here.
    STORED = "stored"
    EXIT_STACK = "exit_stack"
    # Inside a user's `contextmanager`.
    MANAGER = "manager"
    # A generator yields inside the block, and the statements after it run while it is suspended.
    GENERATOR = "generator"
    # The body is a generator's, which is made before the block and resumed in it.
    RESUMED = "resumed"
    GENERATOR_DECORATOR = "generator_decorator"


PLAIN_FORMS = (Form.WITH, Form.AROUND_CALL, Form.DECORATOR, Form.BARE_DECORATOR)
DECORATORS = (Form.DECORATOR, Form.BARE_DECORATOR)


class Op(StrEnum):
    """`statements.py` says what each one is."""

    MUL = "mul"
    ADD = "add"
    SIN = "sin"
    VIEW = "view"
    UPDATE = "update"
    PROBE = "probe"
    BREAK = "break"
    JOIN = "join"
    MATMUL = "matmul"
    RESHAPE = "reshape"
    CHUNK = "chunk"
    ALIAS = "alias"
    ACCUMULATE = "accumulate"
    DETACH = "detach"
    DETACH_IN_PLACE = "detach_in_place"
    TRACK = "track"
    DATA = "dot_data"
    DATA_UPDATE = "dot_data_update"
    DATA_ASSIGN = "dot_data_assign"
    FACTORY = "factory"
    TRACKED_FACTORY = "tracked_factory"
    READ = "read_requires_grad"
    FUNCTION = "function"
    PROBING_FUNCTION = "probing_function"
    DIRTY_FUNCTION = "dirty_function"
    HOOK = "hook"
    RETAIN = "retain_grad"
    GRAD = "autograd_grad"
    BACKWARD = "backward"
    LAYER = "layer"
    NORM = "norm"
    RETURN = "return"
    RAISE = "raise"
    FAIL_RUNNING = "fail_running"
    FAIL_TRACING = "fail_tracing"
    TRITON_OP = "triton_op"
    TRITON_FUNCTION = "triton_function"


PLAIN_OPS = (Op.MUL, Op.ADD, Op.SIN, Op.VIEW, Op.UPDATE, Op.PROBE, Op.BREAK)
FAILURES = (Op.RAISE, Op.FAIL_RUNNING, Op.FAIL_TRACING)
WRITING_OPS = (Op.UPDATE, Op.ACCUMULATE, Op.DIRTY_FUNCTION)
TRITON_OPS = (Op.TRITON_OP, Op.TRITON_FUNCTION)


class Operand(StrEnum):
    # The latest tensor made, which at first is the tracked input.
    LAST = "last"
    TRACKED = "x"
    UNTRACKED = "data"
    # The tensor that was the latest before that one.
    EARLIER = "earlier"
    WEIGHT = "weight"
    BUFFER = "buffer"
    NON_LEAF = "nonleaf"
    INFERENCE = "cached"
    JAGGED = "jagged"


class Enclosure(StrEnum):
    """What can hold statements, other than a context."""

    LOOP = "loop"
    IF_GRAD = "if_grad"
    TRY = "try"
    AUTOCAST = "autocast"
    CHECKPOINT = "checkpoint"
    REENTRANT_CHECKPOINT = "reentrant_checkpoint"
    FUNC_GRAD = "func_grad"
    VJP = "vjp"
    VMAP = "vmap"
    COND = "cond"


class Dtype(StrEnum):
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    BFLOAT16 = "bfloat16"


class Change(StrEnum):
    """What `make_inputs` does to every second call."""

    NONE = "none"
    INPUT_GAINS = "input_gains_grad"
    INPUT_LOSES = "input_loses_grad"
    SHAPE = "shape_changes"
    UNFREEZE = "unfreeze"
    FREEZE = "freeze"
    TRAIN = "eval_then_train"


MODEL_CHANGES = (Change.UNFREEZE, Change.FREEZE, Change.TRAIN)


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


@dataclass(frozen=True)
class Scope:
    kind: Enclosure
    body: tuple[Node, ...]


Node = Step | BareCall | Block | Scope
Body = tuple[Node, ...]


@dataclass(frozen=True)
class Program:
    body: Body
    # Whether the body is a module's `forward`. It is one anyway if it uses a module's state.
    module: bool = False
    calls: tuple[str, ...] = DEFAULT_CALLS
    dtype: Dtype = Dtype.FLOAT32
    change: Change = Change.NONE


def forms(context: Context) -> list[Form]:
    """The plain forms that this context can take."""
    return [f for f in PLAIN_FORMS if f is not Form.BARE_DECORATOR or context in BARE_DECORATORS]


def nodes(body: Body) -> Iterator[Node]:
    """Every node, each before its body."""
    for node in body:
        yield node
        if isinstance(node, Block | Scope):
            yield from nodes(node.body)


def steps(body: Body) -> Iterator[Step]:
    return (node for node in nodes(body) if isinstance(node, Step))


def computes(body: Body) -> bool:
    """Whether there is a tensor op, without which a compiler has nothing to compile."""
    idle = (Op.PROBE, Op.BREAK, Op.READ, Op.RETURN, Op.RAISE)
    return any(step.op not in idle for step in steps(body))


def has_context(body: Body) -> bool:
    return any(isinstance(node, Block | BareCall) for node in nodes(body))


def has_state(body: Body) -> bool:
    return any(
        step.op in (Op.LAYER, Op.NORM) or step.operand in (Operand.WEIGHT, Operand.BUFFER)
        for step in steps(body)
    )


def encode(program: Program) -> str:
    return json.dumps(asdict(program), separators=(",", ":"))


def decode(text: str) -> Program:
    data = json.loads(text)
    return Program(
        _decode_body(data),
        data["module"],
        tuple(data["calls"]),
        Dtype(data.get("dtype", Dtype.FLOAT32)),
        Change(data.get("change", Change.NONE)),
    )


def _decode_body(data: dict[str, Any]) -> Body:
    return tuple(map(_decode_node, data["body"]))


def _decode_node(data: dict[str, Any]) -> Node:
    if "op" in data:
        return Step(Op(data["op"]), Operand(data["operand"]), data["returned"])
    if "kind" in data:
        return Scope(Enclosure(data["kind"]), _decode_body(data))
    if "body" in data:
        return Block(Context(data["context"]), _decode_body(data), Form(data["form"]))
    return BareCall(Context(data["context"]))
