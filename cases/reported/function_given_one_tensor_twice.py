"""A tensor passed to a Function twice must receive the sum of both gradients.

https://github.com/pytorch/pytorch/issues/183604
"""

import torch


class Blend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, left, right):
        return left * 2 + right * 7

    @staticmethod
    def backward(ctx, incoming):
        return incoming * 2, incoming * 7


def fn(x):
    return Blend.apply(x, x)


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
