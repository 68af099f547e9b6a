"""The statements that run a Triton kernel."""

from gradharness.grammar.constructs.statement import Statement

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

KERNELS = (
    Statement(
        "triton_op",
        "`triton_op`",
        "{new} = triple({a})",
        definitions=(_KERNEL, _TRITON_OP),
        imports=_TRITON,
        interpreted_by=("eager", "script", "trace", "dynamo", "export", "export_strict"),
    ),
    Statement(
        "triton_function",
        "a Triton `Function`",
        "{new} = Triple.apply({a})",
        definitions=(_KERNEL, _TRITON_FUNCTION),
        imports=_TRITON,
        plainer=("function", "triton_op"),
        interpreted_by=("eager", "script"),
    ),
)
