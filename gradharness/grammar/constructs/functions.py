"""The statements that apply a custom autograd Function."""

from typing import Any

from gradharness.grammar.constructs.statement import Statement
from gradharness.grammar.tree import Step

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
_SEPARATE_CONTEXT = """\
class Separate(torch.autograd.Function):
    @staticmethod
    def forward(v):
        return v * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5"""
_WITH_JVP = (
    _SEPARATE_CONTEXT.replace("Separate", "Dual")
    + """

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * 7"""
)
_WITH_VMAP = (
    _SEPARATE_CONTEXT.replace("Separate", "Batched")
    + """

    @staticmethod
    def vmap(info, dims, v):
        return Batched.apply(v) * 3, dims[0]"""
)
_SAVING = """\
class Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v, out := v.exp())
        return out

    @staticmethod
    def backward(ctx, gradient):
        v, out = ctx.saved_tensors
        return gradient * v * out"""
_IDENTITY = """\
class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -5"""
_TWO_OUTPUTS = """\
class Fork(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v * 2, v * 3

    @staticmethod
    def backward(ctx, first, second):
        return first * 5 + second * 7"""
_CONSTANT_OUTPUT = """\
class Marked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.mark_non_differentiable(constant := v * 3)
        return v * 2, constant

    @staticmethod
    def backward(ctx, first, second):
        return first * 5 + second * 7"""
_UNMATERIALIZED = """\
class Sparing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.set_materialize_grads(False)
        return v * 2, v * 3

    @staticmethod
    def backward(ctx, first, second):
        return first * (5 if second is None else 7)"""
_ASKING = """\
class Asking(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u, v):
        return u + v

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (5 if ctx.needs_input_grad[1] else 7), gradient * 3"""
_WITHHOLDING = """\
class Withhold(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v * 2

    @staticmethod
    def backward(ctx, gradient):
        return None"""

_COUNTING = """\
class Counting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v, tally):
        ctx.save_for_backward(tally)
        return v * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].add_(1), None"""

_INSPECTING = """\
class Inspecting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (5 if gradient.stride(-1) == 1 else 7)"""


def _variety(
    name: str, phrase: str, code: str, definition: str, *on: str, **more: Any
) -> Statement:
    """`on` are the varieties that it adds to."""
    return Statement(
        name,
        phrase,
        f"{{new}} = {code}",
        definitions=(definition,),
        plainer=("function", *on),
        for_all=False,
        **more,
    )


FUNCTIONS = (
    Statement(
        "function", "a custom `Function`", "{new} = Reweigh.apply({a})", definitions=(_FUNCTION,)
    ),
    Statement(
        "probing_function",
        "a mode-reading `Function`",
        "{new} = ByMode.apply({a})",
        definitions=(_PROBING_FUNCTION,),
        plainer=("function",),
    ),
    Statement(
        "dirty_function",
        "`mark_dirty()`",
        "InPlace.apply({a})",
        definitions=(_DIRTY_FUNCTION,),
        plainer=("update", "function"),
        writes=True,
        spelled=("mark_dirty",),
    ),
    _variety(
        "context_function",
        "`setup_context()`",
        "Separate.apply({a})",
        _SEPARATE_CONTEXT,
        inside=("func_grad", "vjp", "jacrev"),
    ),
    _variety(
        "jvp_function",
        "`Function.jvp`",
        "Dual.apply({a})",
        _WITH_JVP,
        "context_function",
        inside=("jvp", "dual_level"),
    ),
    _variety(
        "vmap_function",
        "`Function.vmap`",
        "Batched.apply({a})",
        _WITH_VMAP,
        "context_function",
        inside=("vmap",),
    ),
    _variety(
        "saving_function",
        "`save_for_backward()`",
        "Saving.apply({a})",
        _SAVING,
        inside=("checkpoint", "pack_hooks"),
    ),
    _variety(
        "identity_function",
        "an identity `Function`",
        "Reverse.apply({a})",
        _IDENTITY,
        aliases=True,
    ),
    _variety("forking_function", "a two-output `Function`", "Fork.apply({a})[0]", _TWO_OUTPUTS),
    _variety(
        "marking_function",
        "`mark_non_differentiable()`",
        "Marked.apply({a})[1]",
        _CONSTANT_OUTPUT,
        "forking_function",
        spelled=("mark_non_differentiable",),
        cuts_tape=True,
    ),
    _variety(
        "sparing_function",
        "`set_materialize_grads(False)`",
        "Sparing.apply({a})[0]",
        _UNMATERIALIZED,
        "forking_function",
        spelled=("set_materialize_grads",),
    ),
    _variety("asking_function", "`needs_input_grad`", "Asking.apply({a}, {earlier})", _ASKING),
    _variety(
        "withholding_function", "a `backward` returning `None`", "Withhold.apply({a})", _WITHHOLDING
    ),
    _variety(
        "counting_function", "a `backward` editing an input", "Counting.apply({a}, y)", _COUNTING
    ),
    _variety(
        "tallying_function",
        "a `backward` editing a saved tensor",
        "Counting.apply(x, {a})",
        _COUNTING,
        after=((Step("mul", "data"),), (Step("mul", "data", returned=False),)),
    ),
    _variety(
        "inspecting_function",
        "a `backward` reading strides",
        "Inspecting.apply({a})",
        _INSPECTING,
    ),
)
