"""Backends and a runner with faults put in on purpose. Workers import this module by name."""

import os
import signal

import torch

from gradharness.worker.runners import Compiled, Runner


def _rewriting(edit):
    """A backend that runs the graph after `edit(graph, node)` has seen each node."""

    def backend(module, inputs):
        for node in list(module.graph.nodes):
            edit(module.graph, node)
        module.recompile()
        return module.forward

    return backend


def _after(change):
    """A backend that passes each of the graph's outputs through `change`."""
    return lambda module, inputs: lambda *args: [change(out) for out in module(*args)]


def _follow(graph, node, function):
    with graph.inserting_after(node):
        follower = graph.call_function(function, (node,))
    node.replace_all_uses_with(follower, lambda user: user is not follower)


class DoubledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


class FlippedGradient(DoubledGradient):
    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(0)


class NoisyGradient(DoubledGradient):
    """Right, but for its rounding."""

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 + 1.2e-7 * (torch.arange(gradient.numel()) == 0).view_as(gradient))


def double_gradient(tensor):
    return DoubledGradient.apply(tensor)


def shift(tensor):
    return tensor + 0.01


def ignore_no_grad(graph, node):
    if node.target is torch._C._set_grad_enabled:
        graph.erase_node(node)


def ignore_on(graph, node):
    if node.args == (True,):
        ignore_no_grad(graph, node)


def drop_update(graph, node):
    if node.target == "add_":
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)


def shift_sums(graph, node):
    if getattr(node.target, "__name__", "") == "add":
        _follow(graph, node, shift)


def shift_sine_gradients(graph, node):
    if getattr(node.target, "__name__", "").startswith("SinBackward"):
        _follow(graph, node, shift_each)


def shift_each(tensors):
    return tuple(map(shift, tensors))


def fail_on_views(graph, node):
    if node.target == "t":
        raise KeyError("t")


def refuse_views(graph, node):
    if node.target == "t":
        raise NotImplementedError("views are not supported")


def clone_inference_results(graph, node):
    if node.op == "output":
        with graph.inserting_before(node):
            node.args = ([graph.call_function(_as_ordinary, (out,)) for out in node.args[0]],)


def _as_ordinary(value):
    # In inference mode the copy is an inference tensor too, and only its aliases would differ.
    if torch.is_tensor(value) and value.is_inference() and not torch.is_inference_mode_enabled():
        return value.clone()
    return value


_EDITS = [
    ignore_no_grad,
    ignore_on,
    drop_update,
    shift_sums,
    fail_on_views,
    refuse_views,
    clone_inference_results,
]


def several(module, inputs):
    """Has the faults that $PLANTED names, so that one backend can gain and lose them."""
    for edit in _EDITS:
        if edit.__name__ in os.environ["PLANTED"].split():
            _rewriting(edit)(module, inputs)
    return module.forward


def _leaving(effect):
    def backend(module, inputs):
        def run(*args):
            outputs = module(*args)
            effect()
            return outputs

        return run

    return backend


def _die(module, inputs):
    os.kill(os.getpid(), signal.SIGSEGV)


def _only_with(target, backend):
    """Sound unless the graph holds `target`, so that it passes the self-test."""

    def choose(module, inputs):
        wanted = any(node.target == target for node in module.graph.nodes)
        return backend(module, inputs) if wanted else module.forward

    return choose


_compiles = []


def wears_out(module, inputs):
    """Wrong on a view, once its process has compiled more graphs than one case has."""
    _compiles.append(module)
    return _only_with("t", _after(shift))(module, inputs) if len(_compiles) > 12 else module.forward


requires_grad = _rewriting(ignore_no_grad)
is_inference = _rewriting(clone_inference_results)
observed_flag = _after(lambda out: 1 - out if out.ndim == 0 else out)
mode_after = _leaving(lambda: torch.set_grad_enabled(False))
value = _after(shift)
gradient = _after(double_gradient)
flipped_gradient = _after(FlippedGradient.apply)
noisy_gradient = _after(NoisyGradient.apply)
backward_only = _rewriting(shift_sine_gradients)
mutation = _rewriting(drop_update)
exception = _rewriting(fail_on_views)
process_state = _only_with("t", _leaving(lambda: torch.set_default_dtype(torch.float64)))
function_mode = _only_with("t", _leaving(lambda: torch.device("cpu").__enter__()))
crash = _only_with("t", _die)


def wrong_rate_with_own_stream(module, inputs):
    """Inductor, with a fault that `fallback_random` would hide."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    for node in module.graph.find_nodes(op="call_function", target=torch.nn.functional.dropout):
        if os.getenv("PLANTED", "1") and not config.fallback_random:
            node.args = (node.args[0], node.args[1] + 0.01, *node.args[2:])
    module.recompile()
    return compile_fx(module, inputs)


layout = _after(lambda out: out.mT.contiguous().mT if out.ndim == 2 else out)


def loses_aliasing(module, inputs):
    return lambda *args: module(*(arg.clone() for arg in args))


def optional_value(module, inputs):
    """Wrong only while $PLANTED is set, so that a repro can meet the same backend repaired."""
    return (value if os.getenv("PLANTED") else lambda *_: module.forward)(module, inputs)


def never_works(module, inputs):
    raise RuntimeError("no licence")


class MalformedGraph(Runner):
    def build(self, subject):
        return Compiled.whole(subject.fn, graph_defects=("a dangling block",))


class NeverCompiles(Runner):
    def build(self, subject):
        return Compiled(subject.fn, executions=lambda: 0)
