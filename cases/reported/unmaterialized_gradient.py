"""With set_materialize_grads(False), backward must see None for an unused output.

https://github.com/pytorch/pytorch/issues/118396
"""

import torch


class Fork(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.set_materialize_grads(False)
        return v * 2, v * 3

    @staticmethod
    def backward(ctx, first, second):
        return first * 2 if second is None else first * 11 + second


def fn(x):
    return Fork.apply(x)[0]


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
