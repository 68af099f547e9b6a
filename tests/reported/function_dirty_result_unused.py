"""Eager uses the custom backward of an in-place Function even if its result is discarded."""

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
