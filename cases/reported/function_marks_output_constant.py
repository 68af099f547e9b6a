"""A floating-point output that a Function marks as non-differentiable must not require grad.

https://github.com/pytorch/pytorch/pull/134087
"""

import torch


class WithPeak(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        peak = v.abs().amax()
        ctx.mark_non_differentiable(peak)
        return v * 3, peak

    @staticmethod
    def backward(ctx, incoming, _):
        return incoming * 3


def fn(x):
    return WithPeak.apply(x)


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
