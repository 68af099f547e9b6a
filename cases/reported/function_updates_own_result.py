"""A Function that updates its result in place during forward must still get its gradient.

https://github.com/pytorch/pytorch/issues/180642
"""

import torch


class Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        result = v * 4
        result += 0.5
        return result

    @staticmethod
    def backward(ctx, incoming):
        return incoming * 4


def fn(x):
    return Affine.apply(x).sin()


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
