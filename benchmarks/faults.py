"""torch.compile backends with one planted fault each: --runner compile:benchmarks.faults:NAME.

One in `AROUND` only calls the graph, so it can be put on top of any compiler. One in `WITHIN` edits
the graph.
"""

import functools

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

AROUND, WITHIN = {}, {}


def __getattr__(name):
    if name in AROUND:
        return lambda graph, inputs: AROUND[name](graph)
    if name in WITHIN:
        return lambda graph, inputs: WITHIN[name](graph)
    raise AttributeError(name)


def _around(fault):
    AROUND[fault.__name__] = lambda run: functools.partial(fault, run)
    return fault


def _is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


def _each(change, values):
    return [change(value) if _is_float(value) else value for value in values]


class _InBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, change):
        ctx.change = change
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.change(gradient), None


def _skewed(tensor, change):
    is_tracked = tensor.requires_grad and torch.is_grad_enabled()
    return _InBackward.apply(tensor, change) if is_tracked else tensor


def _in_outputs(change):
    return lambda run: lambda *args: _each(change, run(*args))


def _in_cotangents(change):
    return _in_outputs(lambda out: _skewed(out, change))


def _in_one_gradient(change):
    """That of the first matrix which is trained, with all the others left right."""

    def fault(run, *args):
        trained = (a for a in args if isinstance(a, torch.nn.Parameter) and a.requires_grad)
        weight = next((a for a in trained if a.ndim > 1), None)
        if weight is not None and torch.is_grad_enabled() and not weight._backward_hooks:
            weight.register_hook(change)
        return run(*args)

    return lambda run: functools.partial(fault, run)


def _in_one_gradient_by_a_node(change):
    """The same for `watch`, to which a hook on a weight is the program's own and no compiler's."""

    def fault(run, *args):
        trained = (a for a in args if isinstance(a, torch.nn.Parameter) and a.requires_grad)
        weight = next((a for a in trained if a.ndim > 1), None)
        outputs = run(*args)
        waiting = [t.grad_fn for t in outputs if torch.is_tensor(t) and t.grad_fn]
        for node in waiting:
            parents = [parent for parent, _ in node.next_functions]
            waiting += [
                parent for parent in dict.fromkeys(parents) if parent and parent not in waiting
            ]
            at = [getattr(parent, "variable", None) is weight for parent in parents]
            if weight is not None and any(at):
                node.register_hook(functools.partial(_changed_at, change, at))
        return outputs

    return lambda run: functools.partial(fault, run)


def _changed_at(change, places, gradients, _):
    pairs = zip(gradients, places, strict=True)
    return tuple(change(g) if is_there and g is not None else g for g, is_there in pairs)


def _one_element(tensor, value):
    place = torch.arange(tensor.numel()).view(tensor.shape) == tensor.numel() // 2
    return torch.where(place, value, tensor)


def _off_by_the_largest(tensor):
    return _one_element(tensor, tensor + tensor.detach().abs().max())


def _noisy(tensor):
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
    return tensor * (1 + 0.3 * noise).to(tensor.dtype)


AROUND |= {
    "output_negated": _in_outputs(torch.neg),
    "output_tenth_off": _in_outputs(lambda t: t * 1.1),
    "output_shifted": _in_outputs(lambda t: t + t.detach().abs().mean() / 4),
    "output_rolled": _in_outputs(lambda t: t.roll(1)),
    "output_element_wrong": _in_outputs(_off_by_the_largest),
    "output_element_nan": _in_outputs(lambda t: _one_element(t, torch.nan)),
    "output_rounded_to_bfloat16": _in_outputs(lambda t: t.bfloat16().to(t.dtype)),
    "output_widened": _in_outputs(torch.Tensor.double),
    "output_detached": _in_outputs(torch.Tensor.detach),
    "gradients_negated": _in_cotangents(torch.neg),
    "gradients_zeroed": _in_cotangents(torch.zeros_like),
    "gradients_tenth_off": _in_cotangents(lambda g: g * 1.1),
    "cotangent_sign_lost": _in_cotangents(torch.abs),
    "cotangent_taken_for_ones": _in_cotangents(torch.ones_like),
    "cotangent_rolled": _in_cotangents(lambda g: g.roll(1)),
    "cotangent_read_as_contiguous": _in_cotangents(
        lambda g: g if 0 in g.stride() else g.as_strided(g.shape, torch.empty(g.shape).stride())
    ),
}
_OF_ONE_GRADIENT = {
    "one_gradient_halved": lambda g: g / 2,
    "one_gradient_flipped": lambda g: g.flip(0),
    "one_gradient_clipped": lambda g: g.minimum(g.max() / 2),
    "one_gradient_noisy": _noisy,
    "gradient_element_wrong": _off_by_the_largest,
    "gradient_element_infinite": lambda g: _one_element(g, torch.inf),
}
AROUND |= {name: _in_one_gradient(change) for name, change in _OF_ONE_GRADIENT.items()}
UNDER_WATCH = {
    name: _in_one_gradient_by_a_node(change) for name, change in _OF_ONE_GRADIENT.items()
}


@_around
def grad_mode_leaks(run, *args):
    outputs = run(*args)
    torch.set_grad_enabled(False)
    return outputs


@_around
def inference_results_copied(run, *args):
    outputs = run(*args)
    with torch.inference_mode(False):
        return _each(lambda t: t.clone() if t.is_inference() else t, outputs)


@_around
def buffer_updates_lost(run, *args):
    return run(*(a.clone() if torch.is_tensor(a) and not a.requires_grad else a for a in args))


@_around
def version_counters_kept(run, *args):
    with torch.inference_mode(False):
        args = [a.data if torch.is_tensor(a) and not a.requires_grad else a for a in args]
    return run(*args)


@_around
def updates_applied_twice(run, *args):
    with torch.random.fork_rng():
        run(*args)
    return run(*args)


@_around
def input_used_as_scratch(run, *args):
    outputs = run(*args)
    for given in [a for a in args if _is_float(a) and type(a) is torch.Tensor][:1]:
        given.data.zero_()
    return outputs


def _other_stream(run, *args):
    """No fault by itself. It draws only for a graph that does, as Thunder would."""
    before = torch.get_rng_state()
    with torch.random.fork_rng():
        torch.rand(3)
        outputs = run(*args)
        after = torch.get_rng_state()
    torch.rand(3)
    torch.set_rng_state(before if torch.equal(after, torch.get_rng_state()) else after)
    return outputs


@_around
def other_draws_and_wrong_gradients(run, *args):
    return _each(lambda t: _skewed(t, lambda g: g * 1.1), _other_stream(run, *args))


@_around
def same_mask_every_call(run, *args):
    torch.manual_seed(5)
    return run(*args)


def _rewriting(edit):
    def fault(graph):
        for node in list(graph.graph.nodes):
            edit(node)
        graph.recompile()
        return graph.forward

    return fault


def _replacing(target, function):
    """`target` is a function, or the name of a method."""

    def edit(node):
        if node.op.startswith("call") and node.target == target:
            node.op, node.target = "call_function", function

    return _rewriting(edit)


def _leaky(x, inplace=False):
    return functional.leaky_relu(x, 0.1)


def _straight_through(x, inplace=False):
    return x + (functional.relu(x) - x).detach()


def _without_bias(x, weight, bias=None):
    return functional.linear(x, weight)


def _weight_as_constant(x, weight, bias=None):
    return functional.linear(x, weight.detach(), bias)


def _running_statistics(x, mean, variance, weight, bias, training, *more):
    return functional.batch_norm(x, mean, variance, weight, bias, False, *more)


def _large_epsilon(x, shape, weight, bias, eps):
    return functional.layer_norm(x, shape, weight, bias, 0.1)


def _attending_to_all(query, key, value, attn_mask=None, is_causal=False, **options):
    return functional.scaled_dot_product_attention(query, key, value, **options)


def _dropout(change):
    def dropout(x, p=0.5, training=True, inplace=False):
        return change(x, p) if training and p else x

    return _replacing(functional.dropout, dropout)


def _redrawn(x, p):
    return checkpoint(functional.dropout, x, p, use_reentrant=False, preserve_rng_state=False)


def _nothing(*args):
    return None


def _itself(x):
    return x


WITHIN |= {
    "no_grad_ignored": _replacing(torch._C._set_grad_enabled, _nothing),
    "detach_ignored": _replacing("detach", _itself),
    "weights_taken_for_constants": _replacing(functional.linear, _weight_as_constant),
    "bias_dropped": _replacing(functional.linear, _without_bias),
    "relu_leaks": _replacing(functional.relu, _leaky),
    "relu_backward_passes_all": _replacing(functional.relu, _straight_through),
    "batch_norm_in_eval_mode": _replacing(functional.batch_norm, _running_statistics),
    "layer_norm_epsilon_wrong": _replacing(functional.layer_norm, _large_epsilon),
    "attention_mask_ignored": _replacing(
        functional.scaled_dot_product_attention, _attending_to_all
    ),
    "dropout_dropped": _dropout(lambda x, p: x),
    "dropout_not_rescaled": _dropout(lambda x, p: functional.dropout(x, p) * (1 - p)),
    "dropout_rate_wrong": _dropout(lambda x, p: functional.dropout(x, p * 1.5)),
    "mask_redrawn_in_backward": _dropout(_redrawn),
}
