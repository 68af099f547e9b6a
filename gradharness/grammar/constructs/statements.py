"""The statements."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.record import SILENT, Check, Construct, ignores
from gradharness.grammar.tree import ADD, MUL, UPDATE, Program, Step


@dataclass(frozen=True)
class Statement(Construct):
    """The reducer tries `mul` in place of every one."""

    # `{a}` is the operand, `{earlier}` the tensor before the latest, `{new}` a new tensor's name
    # and `{flag}` a new bool's, which is named after `flag`.
    code: str
    _: KW_ONLY
    flag: str = ""
    plural: str = ""
    # What it needs at the top of the file, and in the module's `__init__`.
    definitions: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    state: str = ""
    # Plainer statements on another operand, which the reducer tries too.
    resembles: tuple[Step, ...] = ()
    # Whether it is a tensor op, without one of which a compiler has nothing to compile.
    computes: bool = True
    # Whether it changes its operand, and whether autograd sees a write in that.
    in_place: bool = False
    writes: bool = False
    fails: bool = False
    # The functions and methods by which a user's file shows that it has one.
    spelled: tuple[str, ...] = ()
    # For a symptom that it gives rightly when its operand is wrong, what is wrong with the operand.
    reports: Mapping[str, str] = field(default_factory=dict, hash=False)
    # For a Triton kernel, the runners that can take it through the interpreter on a CPU.
    interpreted_by: tuple[str, ...] = ()

    @property
    def makes_output(self) -> bool:
        return "{new}" in self.code or "{flag}" in self.code

    def plainest(self) -> Program | None:
        if self.fails or self.interpreted_by or not self.drawn:
            return None
        return Program((MUL, Step(self.name), ADD))


# Each backward is unlike its forward's derivative, so that a compiler which bypasses it shows.
_FUNCTION = """\
class Reweigh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5"""
_PROBING_FUNCTION = """\
class ByMode(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v * (3 if torch.is_grad_enabled() else 2)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (7 if torch.is_grad_enabled() else 5)"""
_DIRTY_FUNCTION = """\
class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.mark_dirty(v.mul_(2))
        return v

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5"""
_KERNEL = """\
@triton.jit
def triple_kernel(source, target, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, 3 * tl.load(source + at, at < count), at < count)"""
_TRITON_OP = """\
@torch.library.triton_op("generated::triple", mutates_args=())
def triple(v: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(v)
    torch.library.wrap_triton(triple_kernel)[(1,)](v, out, v.numel(), 16)
    return out


triple.register_fake(lambda v: torch.empty_like(v))
triple.register_autograd(lambda ctx, gradient: gradient * 3)"""
_TRITON_FUNCTION = """\
class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        out = torch.empty_like(v)
        triple_kernel[(1,)](v, out, v.numel(), 16)
        return out

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3"""
_TRITON = ("import triton", "import triton.language as tl")


def _if_tracked(line: str) -> str:
    """Eager raises for a tensor that is off the tape, as many are under one mode or another."""
    return f"if {{a}}.requires_grad:\n    {line}"


# Every derivative is positive on the inputs, so no two wrong gradients cancel. The ops and their
# constants are few, so that Inductor's kernel cache hits.
STATEMENTS = Registry(
    Statement("mul", "an op", "{new} = {a} * 2", plural="ops", basic=True, word="", weight=12),
    Statement(
        "add",
        "a sum with the input",
        "{new} = {a} + x",
        resembles=(Step("mul", "x"),),
        basic=True,
        weight=4,
    ),
    Statement("sin", "an op that saves its input", "{new} = {a}.sin()", basic=True),
    Statement(
        "view",
        "a view",
        "{new} = {a}.t()",
        plural="views",
        basic=True,
        spelled=("view", "t", "transpose", "permute", "squeeze", "unsqueeze"),
    ),
    Statement(
        "update",
        "an in-place op",
        "{a}.add_(1)",
        plural="in-place ops",
        basic=True,
        writes=True,
        spelled=("*[!_]_",),
        # With grad on, eager rejects an update of the tracked input.
        relies_on=(Check(Program((UPDATE,), calls=("no_grad",)), ("mutation:wrong",), SILENT),),
    ),
    Statement(
        "probe",
        "is_grad_enabled()",
        "{flag} = torch.is_grad_enabled()",
        flag="grad_on",
        basic=True,
        computes=False,
        spelled=("is_grad_enabled",),
    ),
    Statement(
        "break",
        "a graph break",
        "torch._dynamo.graph_break()",
        basic=True,
        computes=False,
        spelled=("graph_break",),
    ),
    Statement("join", "a sum of the last two", "{new} = {a} + {earlier}", plainer=("add",)),
    Statement("matmul", "a matmul", "{new} = {a} @ {a}", plainer=("sin",)),
    Statement("reshape", "an implicit view", "{new} = {a}.reshape({a}.shape)", plainer=("view",)),
    Statement("chunk", "a chunk", "{new} = {a}.chunk(1)[0]", plainer=("view", "reshape")),
    Statement(
        "alias", "an op that returns its operand", "{new} = {a}.contiguous()", plainer=("view",)
    ),
    Statement(
        "accumulate",
        "an in-place sum with the input",
        "{a}.add_(x)",
        plainer=("add", "update"),
        built_on=("update",),
        writes=True,
    ),
    Statement(
        "detach",
        "detach()",
        "{new} = {a}.detach()",
        plainer=("view",),
        resembles=(Step("mul", "data"),),
        spelled=("detach",),
    ),
    Statement(
        "detach_in_place",
        "detach_()",
        "{a}.detach_()",
        plainer=("update", "break", "detach"),
        in_place=True,
    ),
    Statement(
        "track",
        "requires_grad_()",
        "{a}.requires_grad_()",
        plainer=("break",),
        spelled=("requires_grad_",),
    ),
    Statement(
        "dot_data",
        "a read of .data",
        "{new} = {a}.data",
        plainer=("view", "detach"),
        resembles=(Step("mul", "data"),),
    ),
    Statement(
        "dot_data_update",
        "an in-place op on .data",
        "{a}.data.add_(1)",
        plainer=("update", "dot_data"),
        built_on=("update", "dot_data"),
    ),
    Statement(
        "dot_data_assign",
        "an assignment to .data",
        "{a}.data = {a}.data * 2",
        plainer=("update", "break", "dot_data"),
        # Dynamo writes it under no_grad.
        relies_on=(ignores("no_grad", "grad", "exception:*:autograd_check", inherited=True),),
        built_on=("dot_data",),
    ),
    Statement(
        "factory", "a factory", "{new} = torch.ones_like({a})", resembles=(Step("mul", "data"),)
    ),
    Statement(
        "tracked_factory",
        "a factory with requires_grad",
        "{new} = torch.ones({a}.shape, dtype={a}.dtype, device={a}.device, requires_grad=True)",
        plainer=("break", "factory"),
    ),
    Statement(
        "read_requires_grad",
        "a read of requires_grad",
        "{flag} = {a}.requires_grad",
        flag="tracked",
        plainer=("probe",),
        computes=False,
        reports={
            "observed_flag:reads_true": "requires_grad:gained",
            "observed_flag:reads_false": "requires_grad:lost",
        },
    ),
    Statement(
        "function", "a custom Function", "{new} = Reweigh.apply({a})", definitions=(_FUNCTION,)
    ),
    Statement(
        "probing_function",
        "a custom Function that reads the mode",
        "{new} = ByMode.apply({a})",
        definitions=(_PROBING_FUNCTION,),
        plainer=("function",),
        built_on=("function",),
    ),
    Statement(
        "dirty_function",
        "a custom Function with mark_dirty",
        "InPlace.apply({a})",
        definitions=(_DIRTY_FUNCTION,),
        plainer=("update", "function"),
        built_on=("function",),
        writes=True,
        spelled=("mark_dirty",),
    ),
    Statement(
        "hook",
        "a hook",
        _if_tracked("{a}.register_hook(lambda gradient: gradient * 10)"),
        plainer=("break", "read_requires_grad"),
        built_on=("read_requires_grad",),
        spelled=("register_hook",),
    ),
    Statement(
        "retain_grad",
        "retain_grad()",
        _if_tracked("{a}.retain_grad()"),
        plainer=("break", "read_requires_grad"),
        built_on=("read_requires_grad",),
        spelled=("retain_grad",),
    ),
    Statement(
        "autograd_grad",
        "autograd.grad()",
        "{new} = {a}\n"
        + _if_tracked(
            "{new} = torch.autograd.grad([{a}], [x], [torch.ones_like({a})], retain_graph=True)[0]"
        ),
        plainer=("break", "read_requires_grad"),
        built_on=("read_requires_grad",),
    ),
    Statement(
        "backward",
        "backward()",
        _if_tracked("{a}.backward(torch.ones_like({a}), retain_graph=True)"),
        plainer=("break", "read_requires_grad", "autograd_grad"),
        built_on=("read_requires_grad",),
    ),
    Statement(
        "layer",
        "a linear layer",
        "{new} = self.layer({a})",
        state="self.layer = torch.nn.Linear(2, 2)",
        plainer=("sin", "matmul"),
        resembles=(Step("mul", "weight"),),
    ),
    Statement(
        "norm",
        "a batch norm",
        "{new} = self.norm({a})",
        state="self.norm = torch.nn.BatchNorm1d(2)",
        plainer=("sin", "layer"),
        # It counts its batches in place.
        resembles=(Step("mul", "weight"), Step("update", "buffer")),
    ),
    Statement(
        "operator",
        "an operator",
        "{new} = {operator}",
        plainer=("sin", "view", "matmul", "reshape", "chunk", "alias", "detach", "factory"),
        drawn=False,
    ),
    # The writer knows what there is to return, and whether these two need a condition.
    Statement("return", "a return", "return", computes=False),
    Statement("raise", "a raise", 'raise ValueError("stop")', computes=False, fails=True),
    Statement(
        "fail_running",
        "an op that fails as it runs",
        # On a GPU, a bad index is a device-side assert, after which the process can do nothing.
        "{new} = {a}.cpu().gather(0, torch.full_like({a}.cpu(), 7, dtype=torch.long))"
        ".to({a}.device)",
        plainer=("raise",),
        fails=True,
    ),
    Statement(
        "fail_tracing",
        "an op that fails as it is traced",
        "{new} = {a} + {a}.new_ones(5)",
        plainer=("raise", "fail_running"),
        fails=True,
    ),
    Statement(
        "triton_op",
        "a triton_op",
        "{new} = triple({a})",
        definitions=(_KERNEL, _TRITON_OP),
        imports=_TRITON,
        interpreted_by=("eager", "script", "trace", "dynamo", "export", "export_strict"),
    ),
    Statement(
        "triton_function",
        "a Triton kernel in a custom Function",
        "{new} = Triple.apply({a})",
        definitions=(_KERNEL, _TRITON_FUNCTION),
        imports=_TRITON,
        plainer=("function", "triton_op"),
        built_on=("function",),
        interpreted_by=("eager", "script"),
    ),
)
