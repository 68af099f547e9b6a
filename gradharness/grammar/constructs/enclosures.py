"""What can hold statements, other than a context."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gradharness.core.registry import Registry
from gradharness.grammar.code import Code, indent
from gradharness.grammar.constructs.record import Construct, ignores
from gradharness.grammar.tree import ADD, MUL, PROBE, SIN, Body, Program, Scope, Step

if TYPE_CHECKING:
    from gradharness.grammar.writer import Writer


@dataclass(frozen=True, kw_only=True)
class Enclosure(Construct):
    write: Callable[[Writer, Body], Code]
    # A statement on which it has an effect.
    work: Step = SIN
    # Whether the suites put a graph break inside it.
    spans_breaks: bool = False
    # Its body as plain statements that do what it does.
    unfold: Callable[[Body], Body] | None = None
    # Whether it runs its body more than once, so that unfolding it makes a program longer.
    repeats: bool = False

    def plainest(self) -> Program:
        return Program((MUL, Scope(self.name, (self.work,)), ADD))


def _loop(writer: Writer, body: Body) -> Code:
    """Each turn starts from the result of the one before."""
    rehearsal = copy.deepcopy(writer)
    rehearsal.body(body)
    carried, code = rehearsal.last, Code()
    if carried != writer.last:
        code = Code([f"{carried} = {writer.last}"], [writer.last], [carried])
        writer.last = carried
    return code.then(writer.body(body).under("for _ in range(2):"))


def _conditional(header: str, *others: str) -> Callable[[Writer, Body], Code]:
    def write(writer: Writer, body: Body) -> Code:
        incoming = writer.last
        # The body may not run to its end, so what is read afterwards is bound beforehand.
        needed = writer.needed(inner := writer.body(body))
        flags = [name for name in needed if name in writer.flags]
        code = Code([" = ".join([*flags, "False"])] * bool(flags))
        if tensors := [name for name in needed if name not in flags]:
            code.then(Code([" = ".join([*tensors, incoming])], [incoming]))
        return code.then(inner.under(header), *(Code().under(other) for other in others))

    return write


def _autocast(writer: Writer, body: Body) -> Code:
    header = f"with torch.autocast({writer.last}.device.type, torch.bfloat16):"
    return Code([], [writer.last]).then(writer.body(body).under(header))


def transform(call: str, *imports: str) -> Callable[[Writer, Body], Code]:
    """The body as `{f}`, a function of one tensor that gives its last. `{a}` is the operand."""

    def write(writer: Writer, body: Body) -> Code:
        writer.imports.update(imports)
        incoming, function = writer.last, writer.name("inner")
        writer.last = parameter = writer.name("v")
        inner = writer.body(body, ends_function=True)
        lines = [f"def {function}({parameter}):", *indent(writer.function(inner, [writer.last]))]
        writer.last = incoming
        writer.outputs.add(new := writer.new_tensor())
        lines += call.format(new=new, f=function, a=incoming).split("\n")
        return Code(lines, [incoming, *(name for name in inner.reads if name != parameter)], [new])

    return write


_CHECKPOINT = "from torch.utils.checkpoint import checkpoint"
_TURNS_GRAD_ON = (ignores("enable_grad", "no_grad", inherited=True, only_under="no_grad"),)

ENCLOSURES = Registry(
    Enclosure(
        "loop", "a loop", write=_loop, spans_breaks=True, unfold=lambda body: body * 2, repeats=True
    ),
    Enclosure(
        "if_grad",
        "a branch on the mode",
        write=_conditional("if torch.is_grad_enabled():"),
        unfold=lambda body: (PROBE, *body),
    ),
    Enclosure(
        "try",
        "a try",
        write=_conditional("try:", "except (ValueError, RuntimeError):"),
        spans_breaks=True,
    ),
    Enclosure("autocast", "autocast", write=_autocast, work=Step("layer"), spans_breaks=True),
    Enclosure(
        "checkpoint",
        "a checkpoint",
        write=transform("{new} = checkpoint({f}, {a}, use_reentrant=False)", _CHECKPOINT),
        spans_breaks=True,
    ),
    Enclosure(
        "reentrant_checkpoint",
        "a reentrant checkpoint",
        write=transform("{new} = checkpoint({f}, {a}, use_reentrant=True)", _CHECKPOINT),
        plainer=("checkpoint",),
    ),
    Enclosure(
        "func_grad",
        "func.grad",
        write=transform("{new} = torch.func.grad(lambda v: {f}(v).sum())({a})"),
        relies_on=_TURNS_GRAD_ON,
    ),
    Enclosure(
        "vjp",
        "func.vjp",
        write=transform("value, pullback = torch.func.vjp({f}, {a})\n{new} = pullback(value)[0]"),
        plainer=("func_grad",),
        built_on=("func_grad",),
    ),
    Enclosure(
        "vmap", "vmap", write=transform("{new} = torch.func.vmap({f})({a})"), plainer=("func_grad",)
    ),
    Enclosure(
        "cond",
        "torch.cond",
        write=transform("{new} = torch.cond({a}.sum() > 0, {f}, lambda v: v * 3, ({a},))"),
    ),
)
