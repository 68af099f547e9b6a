"""What can hold statements, other than a context."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gradharness.core.registry import Registry
from gradharness.grammar.code import Code, indent
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import ADD, BREAK, MUL, PROBE, SIN, Body, Program, Scope, Step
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


def _block(header: str) -> Callable[[Writer, Body], Code]:
    """`{a}` is the latest tensor."""

    def write(writer: Writer, body: Body) -> Code:
        line, reads = header.format(a=writer.last), [writer.last] * ("{a}" in header)
        return Code([], reads).then(writer.body(body).under(line))

    return write


class _Function(NamedTuple):
    """A body as a function of one tensor that gives its last."""

    parameter: str
    lines: list[str]
    # What else it reads.
    others: list[str]
    # The caller's names for its argument and its result.
    operand: str
    result: str

    def called(self, *lines: str) -> Code:
        return Code([*lines], [self.operand, *self.others], [self.result])


def _function(writer: Writer, body: Body) -> _Function:
    outside = writer.recent
    writer.last = parameter = writer.name("v")
    inner = writer.body(body, ends_function=True)
    lines = writer.function(inner, [writer.last])
    writer.recent = outside
    writer.outputs.add(result := writer.new_tensor())
    return _Function(
        parameter, lines, [n for n in inner.reads if n != parameter], outside[0], result
    )


def transform(call: str) -> Callable[[Writer, Body], Code]:
    """The body is the closure `{f}`, and `{a}` is the operand."""

    def write(writer: Writer, body: Body) -> Code:
        name, f = writer.name("inner"), _function(writer, body)
        calling = call.format(new=f.result, f=name, a=f.operand).split("\n")
        return f.called(f"def {name}({f.parameter}):", *indent(f.lines), *calling)

    return write


def _decorated(decorator: str, calls: int = 1) -> Callable[[Writer, Body], Code]:
    def write(writer: Writer, body: Body) -> Code:
        f = _function(writer, body)
        name = writer.define("region", [f.parameter, *f.others], [decorator], f.lines).split("(")[0]
        operands = [f.operand, *[f.result] * (calls - 1)]
        return f.called(*(f"{f.result} = {name}({', '.join([a, *f.others])})" for a in operands))

    return write


def _in_function(backward: bool) -> Callable[[Writer, Body], Code]:
    """The body as one method of a custom Function."""

    def write(writer: Writer, body: Body) -> Code:
        name, f = writer.name("Custom"), _function(writer, body)
        v, nones, held = f.parameter, ", None" * len(f.others), ", ".join(f.others)
        methods = f.lines, [f"return {v} * 5{nones}"]
        if backward:
            returning = [line + nones * line.lstrip().startswith("return") for line in f.lines]
            methods = (
                [*[f"ctx.held = {held}"] * bool(held), f"return {v} * 5"],
                [*[f"{held} = ctx.held"] * bool(held), *returning],
            )
        members = [
            *(
                "@staticmethod",
                f"def forward({', '.join(['ctx', v, *f.others])}):",
                *indent(methods[0]),
            ),
            *("", "@staticmethod", f"def backward(ctx, {v}):", *indent(methods[1])),
        ]
        writer.add([f"class {name}(torch.autograd.Function):", *indent(members)])
        return f.called(f"{f.result} = {name}.apply({', '.join([f.operand, *f.others])})")

    return write


_CHECKPOINT = "from torch.utils.checkpoint import checkpoint"
_SELECTIVE = """\
def keep_matmuls():
    return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])"""
_MATMUL = Step("matmul")
_more = functools.partial(Enclosure, for_all=False)

ENCLOSURES = Registry(
    Enclosure(
        "loop", "a loop", write=_loop, spans_breaks=True, unfold=lambda body: body * 2, repeats=True
    ),
    Enclosure(
        "if_grad",
        "`if is_grad_enabled()`",
        write=_conditional("if torch.is_grad_enabled():"),
        unfold=lambda body: (PROBE, *body),
    ),
    Enclosure(
        "try",
        "`try`",
        write=_conditional("try:", "except (ValueError, RuntimeError):"),
        spans_breaks=True,
    ),
    Enclosure(
        "autocast",
        "`autocast`",
        write=_block("with torch.autocast({a}.device.type, torch.bfloat16):"),
        work=Step("layer"),
        spans_breaks=True,
    ),
    Enclosure(
        "checkpoint",
        "`checkpoint`",
        write=transform("{new} = checkpoint({f}, {a}, use_reentrant=False)"),
        imports=(_CHECKPOINT,),
        spans_breaks=True,
    ),
    Enclosure(
        "reentrant_checkpoint",
        "reentrant `checkpoint`",
        write=transform("{new} = checkpoint({f}, {a}, use_reentrant=True)"),
        imports=(_CHECKPOINT,),
        plainer=("checkpoint",),
    ),
    Enclosure(
        "func_grad",
        "`func.grad`",
        write=transform("{new} = torch.func.grad(lambda v: {f}(v).sum())({a})"),
    ),
    Enclosure(
        "vjp",
        "`func.vjp`",
        write=transform("value, pullback = torch.func.vjp({f}, {a})\n{new} = pullback(value)[0]"),
        plainer=("func_grad",),
    ),
    Enclosure(
        "vmap",
        "`vmap`",
        write=transform("{new} = torch.func.vmap({f})({a})"),
        plainer=("func_grad",),
    ),
    Enclosure(
        "cond",
        "`torch.cond`",
        write=transform("{new} = torch.cond({a}.sum() > 0, {f}, lambda v: v * 3, ({a},))"),
    ),
    _more(
        "no_autocast",
        "`autocast(enabled=False)`",
        write=_block("with torch.autocast({a}.device.type, enabled=False):"),
        work=_MATMUL,
        spans_breaks=True,
    ),
    _more(
        "pack_hooks",
        "`saved_tensors_hooks`",
        write=_block("with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):"),
    ),
    _more(
        "in_forward",
        "`Function.forward`",
        write=_in_function(backward=False),
        spans_breaks=True,
    ),
    _more(
        "in_backward",
        "`Function.backward`",
        write=_in_function(backward=True),
    ),
    _more(
        "disabled",
        "`compiler.disable`",
        write=_decorated("@torch.compiler.disable"),
        unfold=lambda body: (BREAK, *body),
    ),
    _more(
        "in_graph",
        "`allow_in_graph`",
        write=_decorated("@torch.compiler.allow_in_graph"),
    ),
    # Twice, since the second call reuses the first one's graph.
    _more(
        "region",
        "`nested_compile_region`",
        write=_decorated("@torch.compiler.nested_compile_region", calls=2),
    ),
    _more(
        "selective_checkpoint",
        "selective `checkpoint`",
        write=transform(
            "{new} = checkpoint({f}, {a}, use_reentrant=False, context_fn=keep_matmuls)"
        ),
        imports=(
            _CHECKPOINT,
            "from torch.utils.checkpoint import create_selective_checkpoint_contexts",
        ),
        definitions=(_SELECTIVE,),
        plainer=("checkpoint",),
        work=_MATMUL,
    ),
    _more(
        "jvp",
        "`func.jvp`",
        write=transform("{new} = torch.func.jvp({f}, ({a},), (torch.ones_like({a}),))[1]"),
        plainer=("func_grad",),
    ),
    _more(
        "jacrev",
        "`func.jacrev`",
        write=transform("{new} = torch.func.jacrev({f})({a}).sum((0, 1))"),
        plainer=("func_grad", "vjp", "vmap"),
    ),
    _more(
        "dual_level",
        "`dual_level`",
        write=transform(
            "with forward_ad.dual_level():\n"
            "    dual = {f}(forward_ad.make_dual({a}, torch.ones_like({a})))\n"
            "    primal, tangent = forward_ad.unpack_dual(dual)\n"
            "{new} = primal if tangent is None else tangent"
        ),
        imports=("from torch.autograd import forward_ad",),
        plainer=("jvp",),
    ),
    _more(
        "while_loop",
        "`while_loop`",
        write=transform(
            "start = (torch.tensor(0), {a})\n"
            "_, {new} = torch.while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, {f}(v)), start)"
        ),
        plainer=("cond",),
    ),
    _more(
        "scan",
        "`scan`",
        write=transform("{new}, _ = scan(lambda v, row: ({f}(v) + row, row * 2), {a} * 2, {a})"),
        imports=("from torch._higher_order_ops.scan import scan",),
        plainer=("cond", "while_loop"),
    ),
    _more(
        "while_condition",
        "the condition of `while_loop`",
        write=transform(
            "def goes_on(i, v):\n"
            "    return (i < 2) & ({f}(v).sum() != 7.5)\n"
            "start = (torch.tensor(0), {a})\n"
            "_, {new} = torch.while_loop(goes_on, lambda i, v: (i + 1, v * 2), start)"
        ),
        plainer=("cond", "while_loop"),
    ),
    _more(
        "cond_predicate",
        "the predicate of `torch.cond`",
        write=transform("{new} = torch.cond({f}({a}).sum() > 0.1, torch.neg, torch.clone, ({a},))"),
        plainer=("cond",),
    ),
    # In `scan` above, the body's own result is neither the carry nor an output.
    _more(
        "scan_results",
        "the results of `scan`",
        write=transform(
            "rows = torch.stack([{a}, {a} / 2]) / 2\n"
            "carry, rows = scan(lambda v, row: ({f}(v + row), {f}(row)), {a} / 2, rows)\n"
            "{new} = carry + rows.sum(0)"
        ),
        imports=("from torch._higher_order_ops.scan import scan",),
        plainer=("cond", "while_loop", "scan"),
    ),
    _more(
        "map",
        "`map`",
        write=transform("{new} = map_rows({f}, {a})"),
        imports=("from torch._higher_order_ops.map import map as map_rows",),
        plainer=("cond", "while_loop", "scan"),
    ),
    _more(
        "late_pullback",
        "`func.vjp` split by a graph break",
        write=transform(
            "value, pullback = torch.func.vjp({f}, {a})\n"
            "torch._dynamo.graph_break()\n"
            "{new} = pullback(value)[0]"
        ),
        plainer=("vjp",),
    ),
    _more(
        "hessian",
        "`func.hessian`",
        write=transform("{new} = torch.func.hessian(lambda v: {f}(v).sum() ** 2)({a}).sum((0, 1))"),
        plainer=("func_grad", "jvp", "jacrev"),
    ),
)
