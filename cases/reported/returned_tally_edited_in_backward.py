"""A Function's backward must be able to update a saved tensor that the call also returned.

https://github.com/pytorch/pytorch/issues/172956
"""

import torch


class Metered(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v, tally):
        ctx.save_for_backward(tally)
        return v.sin()

    @staticmethod
    def backward(ctx, incoming):
        ctx.saved_tensors[0].sub_(incoming.abs())
        return incoming * 4, None


def fn(x):
    tally = x.detach() + 1
    return Metered.apply(x, tally), tally


def history(fn):
    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    out, tally = fn(x)
    out.sum().backward()
    return x.grad, tally
