"""func.grad must use a custom Function's own backward.

https://github.com/pytorch/pytorch/issues/193279
"""

import torch

CALLS = ["grad"]


class Boosted(torch.autograd.Function):
    @staticmethod
    def forward(v):
        return v * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, incoming):
        return incoming * 9


def fn(x):
    return torch.func.grad(lambda v: Boosted.apply(v).sum())(x)


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8]),)
