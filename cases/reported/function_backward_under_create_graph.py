"""With create_graph, a Function's backward must run with grad on, so that its result is tracked.

https://github.com/pytorch/pytorch/pull/185976
"""

import torch


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad


def fn(x):
    return Square.apply(x)


def history(fn):
    x = torch.ones(2, requires_grad=True)
    (slope,) = torch.autograd.grad(fn(x).sum(), x, create_graph=True)
    (slope + x).sum().backward()
    return slope, x.grad
