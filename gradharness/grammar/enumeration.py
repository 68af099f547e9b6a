"""Families of programs, each listed in full and in a fixed order."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from gradharness.grammar.constructs import CONTEXTS, computes
from gradharness.grammar.constructs.forms import basic_forms
from gradharness.grammar.tree import (
    ADD,
    BREAK,
    MUL,
    PROBE,
    SIN,
    UPDATE,
    VIEW,
    BareCall,
    Block,
    Node,
    Program,
    Step,
)

# TorchScript profiles the first call and optimises on the next ones, so its plan must be warm
# before the mode changes.
_WARMED_CALLS = (
    ("grad", "grad", "grad", "no_grad", "inference"),
    ("no_grad", "no_grad", "no_grad", "grad"),
)


@dataclass(frozen=True)
class Grammar:
    leaves: tuple[Node, ...]
    contexts: tuple[str, ...]

    def bodies(self, size: int) -> Iterator[tuple[Node, ...]]:
        """Every body of exactly `size` nodes, in which no block is empty."""
        if size == 0:
            yield ()
        for first in range(1, size + 1):
            for head, tail in itertools.product(self._nodes(first), self.bodies(size - first)):
                yield (head, *tail)

    def programs(self, largest: int) -> Iterator[Program]:
        for size in range(1, largest + 1):
            yield from (Program(body) for body in self.bodies(size) if computes(body))

    def _nodes(self, size: int) -> Iterator[Node]:
        if size == 1:
            yield from self.leaves
        else:
            for context, body in itertools.product(self.contexts, self.bodies(size - 1)):
                yield Block(context, body)


CORE = Grammar((MUL, VIEW, UPDATE, PROBE, BREAK), tuple(CONTEXTS.names))
_SCRIPTABLE = Grammar(
    (MUL, ADD, SIN, Step("mul", "x"), BareCall("set_grad_enabled_false")),
    ("no_grad",),
)


def placed(inner: tuple[Node, ...]) -> Iterator[Program]:
    """`inner` under every context in every position."""
    for context in CONTEXTS.names:
        # Against the opposite mode, so that the context changes something.
        other = CONTEXTS[context].opposite.name
        block = Block(context, inner)
        for form in basic_forms(CONTEXTS[context]):
            yield Program((MUL, Block(context, inner, form), ADD))
            if form != "around":
                yield Program((Block(context, (MUL, *inner), form),))
        yield Program((Block(other, (MUL, block, ADD)),))
        yield Program((Block(other, (MUL,)), block, ADD))
        yield Program((MUL, BareCall(context), *inner))
        yield Program((MUL, block, ADD), module=True)


def each_statement() -> Iterator[Program]:
    """Each kind of statement once under each context."""
    inners = [(VIEW,), (UPDATE,), (MUL, BREAK, MUL), (Step("mul", "data"),)]
    for context, inner in itertools.product(CONTEXTS.names, inners):
        yield Program((MUL, Block(context, inner), ADD))


def histories() -> Iterator[Program]:
    """A student beside its teacher, for a caller who calls twice and for one who steps."""
    body = Block("no_grad", (Step("sin", returned=False),)), Step("product", "x")
    return (Program(body, history=name) for name in ("two_forwards", "optimizer_step"))


def for_smoke() -> Iterator[Program]:
    """What every runner gets of the smoke suite."""
    return itertools.chain(placed((MUL, PROBE)), each_statement(), histories())


def backward_passes() -> Iterator[Program]:
    """Those in which backward runs the user's code, or is run in another way."""
    for op in ("hook", "function", "saving_function", "backward_hooked_layer"):
        yield Program((SIN, Step(op), MUL), calls=("grad", "grad"))
    for history in ("accumulation", "retain_graph", "double_backward", "hook_added"):
        yield Program((SIN,), history=history)


def bare_calls(largest: int) -> Iterator[Program]:
    """Core programs with a bare call of each context at each top-level place."""
    for program, context in itertools.product(CORE.programs(largest), CONTEXTS.names):
        effective = CONTEXTS[context].switches_when_called
        if effective or (len(program.body) == 1 and isinstance(program.body[0], Step)):
            for index in range(len(program.body) + 1):
                body = program.body
                yield Program((*body[:index], BareCall(context), *body[index:]))


def untracked_inputs() -> Iterator[Program]:
    """Each tensor statement on an input that needs no gradient, alone and beside a tracked one."""
    for op in ("mul", "view", "update"):
        step = Step(op, "data")
        placed: list[Node] = [step, *(Block(context, (step,)) for context in CONTEXTS.names)]
        for node in placed:
            yield Program((node,))
            yield Program((MUL, node))


def scriptable(largest: int) -> Iterator[Program]:
    """Programs in TorchScript's subset, called until its plan is warm and then in another mode."""
    for program, calls in itertools.product(_SCRIPTABLE.programs(largest), _WARMED_CALLS):
        yield Program(program.body, calls=calls)


def for_a_gpu() -> Iterator[Program]:
    """One program for each thing that goes otherwise on a GPU, and one that shows a known fault."""
    for inner in (MUL, VIEW, Step("norm"), Step("triton_op"), Step("fail_running")):
        yield Program((MUL, Block("no_grad", (inner,)), ADD))
    yield Program((Step("matmul"), Block("no_grad", (Step("layer"),)), ADD), dtype="bfloat16")
