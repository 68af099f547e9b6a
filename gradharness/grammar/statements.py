"""What each statement is: its code, what it needs defined, and its name in plain words."""

from __future__ import annotations

from dataclasses import dataclass

from gradharness.grammar.tree import Op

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


@dataclass(frozen=True)
class Statement:
    phrase: str
    # `{a}` is the operand, `{earlier}` the tensor before the latest, `{new}` a new tensor's name
    # and `{flag}` a new bool's.
    code: str
    # What shrinking tries in its place, besides `mul`.
    plainer: tuple[Op, ...] = ()
    definitions: tuple[str, ...] = ()

    @property
    def makes_output(self) -> bool:
        return "{new}" in self.code or "{flag}" in self.code


def _if_tracked(line: str) -> str:
    """Eager raises for a tensor that is off the tape, as many are under one mode or another."""
    return f"if {{a}}.requires_grad:\n    {line}"


# Every derivative is positive on the inputs, so no two wrong gradients cancel. The ops and their
# constants are few, so that Inductor's kernel cache hits.
STATEMENTS = {
    Op.MUL: Statement("an op", "{new} = {a} * 2"),
    Op.ADD: Statement("a sum with the input", "{new} = {a} + x"),
    Op.SIN: Statement("an op that saves its input", "{new} = {a}.sin()"),
    Op.VIEW: Statement("a view", "{new} = {a}.t()"),
    Op.UPDATE: Statement("an in-place op", "{a}.add_(1)"),
    Op.PROBE: Statement("is_grad_enabled()", "{flag} = torch.is_grad_enabled()"),
    Op.BREAK: Statement("a graph break", "torch._dynamo.graph_break()"),
    Op.JOIN: Statement("a sum of the last two", "{new} = {a} + {earlier}", (Op.ADD,)),
    Op.MATMUL: Statement("a matmul", "{new} = {a} @ {a}", (Op.SIN,)),
    Op.RESHAPE: Statement("an implicit view", "{new} = {a}.reshape({a}.shape)", (Op.VIEW,)),
    Op.CHUNK: Statement("a chunk", "{new} = {a}.chunk(1)[0]", (Op.VIEW, Op.RESHAPE)),
    Op.ALIAS: Statement("an op that returns its operand", "{new} = {a}.contiguous()", (Op.VIEW,)),
    Op.ACCUMULATE: Statement("an in-place sum with the input", "{a}.add_(x)", (Op.ADD, Op.UPDATE)),
    Op.DETACH: Statement("detach()", "{new} = {a}.detach()", (Op.VIEW,)),
    Op.DETACH_IN_PLACE: Statement("detach_()", "{a}.detach_()", (Op.UPDATE, Op.BREAK, Op.DETACH)),
    Op.TRACK: Statement("requires_grad_()", "{a}.requires_grad_()", (Op.BREAK,)),
    Op.DATA: Statement("a read of .data", "{new} = {a}.data", (Op.VIEW, Op.DETACH)),
    Op.DATA_UPDATE: Statement("an in-place op on .data", "{a}.data.add_(1)", (Op.UPDATE, Op.DATA)),
    Op.DATA_ASSIGN: Statement(
        "an assignment to .data", "{a}.data = {a}.data * 2", (Op.UPDATE, Op.BREAK, Op.DATA)
    ),
    Op.FACTORY: Statement("a factory", "{new} = torch.ones_like({a})"),
    Op.TRACKED_FACTORY: Statement(
        "a factory with requires_grad",
        "{new} = torch.ones({a}.shape, dtype={a}.dtype, device={a}.device, requires_grad=True)",
        (Op.BREAK, Op.FACTORY),
    ),
    Op.READ: Statement("a read of requires_grad", "{flag} = {a}.requires_grad", (Op.PROBE,)),
    Op.FUNCTION: Statement("a custom Function", "{new} = Reweigh.apply({a})", (), (_FUNCTION,)),
    Op.PROBING_FUNCTION: Statement(
        "a custom Function that reads the mode",
        "{new} = ByMode.apply({a})",
        (Op.FUNCTION,),
        (_PROBING_FUNCTION,),
    ),
    Op.DIRTY_FUNCTION: Statement(
        "a custom Function with mark_dirty",
        "InPlace.apply({a})",
        (Op.UPDATE, Op.FUNCTION),
        (_DIRTY_FUNCTION,),
    ),
    Op.HOOK: Statement(
        "a hook",
        _if_tracked("{a}.register_hook(lambda gradient: gradient * 10)"),
        (Op.BREAK, Op.READ),
    ),
    Op.RETAIN: Statement("retain_grad()", _if_tracked("{a}.retain_grad()"), (Op.BREAK, Op.READ)),
    Op.GRAD: Statement(
        "autograd.grad()",
        "{new} = {a}\n"
        + _if_tracked(
            "{new} = torch.autograd.grad([{a}], [x], [torch.ones_like({a})], retain_graph=True)[0]"
        ),
        (Op.BREAK, Op.READ),
    ),
    Op.BACKWARD: Statement(
        "backward()",
        _if_tracked("{a}.backward(torch.ones_like({a}), retain_graph=True)"),
        (Op.BREAK, Op.READ, Op.GRAD),
    ),
    Op.LAYER: Statement("a linear layer", "{new} = self.layer({a})", (Op.SIN, Op.MATMUL)),
    Op.NORM: Statement("a batch norm", "{new} = self.norm({a})", (Op.SIN, Op.LAYER)),
    # The printer knows what there is to return, and whether a condition is needed.
    Op.RETURN: Statement("a return", "return"),
    Op.RAISE: Statement("a raise", 'raise ValueError("stop")'),
    Op.FAIL_RUNNING: Statement(
        "an op that fails as it runs",
        "{new} = {a}.gather(0, torch.full_like({a}, 7, dtype=torch.long))",
        (Op.RAISE,),
    ),
    Op.FAIL_TRACING: Statement(
        "an op that fails as it is traced",
        "{new} = {a} + {a}.new_ones(5)",
        (Op.RAISE, Op.FAIL_RUNNING),
    ),
    Op.TRITON_OP: Statement("a triton_op", "{new} = triple({a})", (), (_KERNEL, _TRITON_OP)),
    Op.TRITON_FUNCTION: Statement(
        "a Triton kernel in a custom Function",
        "{new} = Triple.apply({a})",
        (Op.FUNCTION, Op.TRITON_OP),
        (_KERNEL, _TRITON_FUNCTION),
    ),
}
