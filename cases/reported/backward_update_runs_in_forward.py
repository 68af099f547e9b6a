"""An in-place update in a Function's backward must not happen before backward runs.

https://github.com/pytorch/pytorch/issues/154820
"""

import torch


class Count(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        count.add_(1)
        ctx.count = count
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        ctx.count.add_(1)
        return grad, None


def fn(x, count):
    return Count.apply(x, count)


def history(fn):
    count = torch.zeros(1)
    y = fn(torch.ones(1, requires_grad=True), count)
    after_forward = count.clone()
    y.sum().backward()
    return after_forward, count
