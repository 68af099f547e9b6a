"""An in-place Function's own backward must be used even if its result is discarded.

https://github.com/pytorch/pytorch/issues/184113
"""

import torch

CALLS = ["grad"]


class Quintuple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.mark_dirty(v.mul_(5))
        return v

    @staticmethod
    def backward(ctx, g):
        return 5 * g


def fn(t):
    hidden = t + 1
    Quintuple.apply(hidden)
    return hidden * 2


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
