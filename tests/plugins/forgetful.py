"""Backends whose faults show only in what the caller does next."""

import torch
from torch.autograd import forward_ad


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, change):
        ctx.change, ctx.passes = change, 0
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.passes += 1
        return ctx.change(gradient, ctx.passes), None


def _each_output(change):
    return lambda graph, inputs: lambda *args: [change(out) for out in graph(*args)]


def _in_backward(change):
    return _each_output(lambda out: _Gate.apply(out, change) if out.requires_grad else out)


halves_a_second_backward = _in_backward(lambda gradient, passes: gradient / passes)
detaches_gradients = _in_backward(lambda gradient, _: gradient.detach())
drops_tangents = _each_output(lambda out: forward_ad.unpack_dual(out).primal)


def clears_gradients(graph, inputs):
    def run(*args):
        for leaf in (arg for arg in args if arg.is_leaf):
            leaf.grad = None
        return graph(*args)

    return run
