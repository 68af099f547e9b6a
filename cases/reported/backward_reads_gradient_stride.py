"""A Function's backward must see the strides of the gradient that it is really given.

https://github.com/pytorch/pytorch/issues/118399
"""

import torch


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 3

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 if grad.stride(0) == 1 else grad * 3


def fn(x):
    return Triple.apply(x)


def history(fn):
    x = torch.ones(2, requires_grad=True)
    fn(x).sum().backward()
    return x.grad
