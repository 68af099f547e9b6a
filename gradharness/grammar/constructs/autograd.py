"""Statements that read autograd's state, or use the parts of it that training code does."""

import functools

from gradharness.grammar.constructs.statement import Statement, if_tracked

_op = functools.partial(Statement, for_all=False)
_read = functools.partial(_op, computes=False, plainer=("probe", "read_requires_grad"))

_LAYER = "self.{0} = torch.nn.Linear(2, 2)\nself.{0}.register_{1}"
_LEAF_FUNCTION = """\
@leaf_function
def opaque(v):
    return (v.sin(),)


opaque.register_fake(lambda v: (v.sin(),))"""
# On a CPU the query may not require grad, but what score_mod reads may.
_ATTENTION = """\
def attend(bias):
    q = torch.eye(2, dtype=bias.dtype, device=bias.device)[None, None]
    return flex_attention(q, q, q, score_mod=lambda score, b, h, i, j: score + bias[i, j])[0, 0]"""

AUTOGRAD = (
    _read("read_leaf", "`.is_leaf`", "{flag} = {a}.is_leaf", flag="leaf"),
    _read("read_grad_fn", "`.grad_fn`", "{flag} = {a}.grad_fn is None", flag="unrecorded"),
    _read("read_inference", "`is_inference()`", "{flag} = {a}.is_inference()", flag="inferred"),
    _read(
        "probe_inference",
        "`is_inference_mode_enabled()`",
        "{flag} = torch.is_inference_mode_enabled()",
        flag="inferring",
    ),
    _op(
        "by_mode",
        "a factor set by grad mode",
        "{new} = {a} * (3 if torch.is_grad_enabled() else 2)",
        plainer=("probe",),
    ),
    _op(
        "new_leaf",
        "`detach().requires_grad_()`",
        "{new} = {a}.detach().requires_grad_(True)",
        plainer=("detach", "track", "tracked_factory"),
        aliases=True,
    ),
    _op(
        "untrack",
        "`requires_grad_(False)`",
        "if {a}.is_leaf:\n    {a}.requires_grad_(False)",
        plainer=("break", "detach_in_place", "track"),
    ),
    _op(
        "parameter",
        "`Parameter()`",
        "{new} = torch.nn.Parameter({a}, requires_grad=True)",
        plainer=("detach", "tracked_factory", "new_leaf"),
        aliases=True,
    ),
    _op(
        "assign_grad",
        "setting `.grad`",
        "x.grad = {a}.detach() + x.detach()",
        plainer=("break", "update"),
    ),
    _op(
        "create_graph",
        "`grad(create_graph=True)`",
        "{new} = {a}\n"
        + if_tracked("{new} = torch.autograd.grad({a}.square().sum(), x, create_graph=True)[0]"),
        plainer=("break", "read_requires_grad", "autograd_grad"),
    ),
    _op(
        "force",
        "`grad()` at a new leaf",
        "with torch.enable_grad():\n"
        "    position = {a}.detach().requires_grad_()\n"
        "    {new} = torch.autograd.grad(position.sin().sum(), position)[0]",
        plainer=("break", "autograd_grad", "new_leaf"),
    ),
    _op(
        "accumulation_hook",
        "a post-accumulate hook",
        'x.register_post_accumulate_grad_hook(lambda leaf: setattr(leaf, "grad", leaf.grad * 10))',
        plainer=("break", "hook"),
    ),
    _op(
        "step",
        "`SGD.step()`",
        "x.grad = {a}.detach() + x.detach()\ntorch.optim.SGD([x], lr=0.5).step()",
        plainer=("break", "update", "assign_grad"),
    ),
    _op(
        "read_grad",
        "reading `.grad`",
        "{new} = {a} * 2 if x.grad is None else {a} + x.grad",
        plainer=("add", "read_requires_grad"),
    ),
    _op(
        "consuming_grad",
        "a graph-freeing `grad()`",
        "{new} = {a}\n" + if_tracked("{new} = torch.autograd.grad({a}.sum(), x)[0]"),
        plainer=("break", "read_requires_grad", "autograd_grad"),
    ),
    _op(
        "leaf_function",
        "`leaf_function`",
        "{new} = opaque({a})[0]",
        imports=("from torch._dynamo.decorators import leaf_function",),
        definitions=(_LEAF_FUNCTION,),
        plainer=("sin",),
    ),
    _op(
        "flex_attention",
        "`flex_attention`",
        "{new} = attend({a})",
        imports=("from torch.nn.attention.flex_attention import flex_attention",),
        definitions=(_ATTENTION,),
        plainer=("sin",),
    ),
    _op(
        "attention",
        "`scaled_dot_product_attention`",
        "{new} = torch.nn.functional.scaled_dot_product_attention(*[{a}[None, None]] * 3)[0, 0]",
        plainer=("sin", "matmul"),
    ),
    _op(
        "ensemble",
        "a `vmap` ensemble",
        "stacked, _ = torch.func.stack_module_state([self.ensemble] * 2)\n"
        "member = lambda state: torch.func.functional_call(self.ensemble, state, {a})\n"
        "{new} = torch.vmap(member)(stacked)[0]",
        state="self.ensemble = torch.nn.Linear(2, 2)",
        plainer=("sin", "layer"),
    ),
    _op(
        "hooked_layer",
        "a forward hook",
        "{new} = self.hooked_layer({a})",
        state=_LAYER.format("hooked_layer", "forward_hook(lambda _, args, out: out * 3)"),
        plainer=("sin", "layer"),
        spelled=("register_forward_hook", "register_forward_pre_hook"),
    ),
    _op(
        "backward_hooked_layer",
        "a backward pre-hook",
        "{new} = self.backward_hooked_layer({a})",
        state=_LAYER.format(
            "backward_hooked_layer", "full_backward_pre_hook(lambda _, grads: (grads[0] * 3,))"
        ),
        plainer=("sin", "break", "layer", "hooked_layer"),
        spelled=("register_full_backward_hook", "register_full_backward_pre_hook"),
    ),
    _op(
        "spectral_layer",
        "`spectral_norm`",
        "{new} = self.spectral_layer({a})",
        state="self.spectral_layer = spectral_norm(torch.nn.Linear(2, 2))",
        imports=("from torch.nn.utils.parametrizations import spectral_norm",),
        plainer=("sin", "layer", "norm"),
    ),
)
