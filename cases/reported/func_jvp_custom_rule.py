"""func.jvp must use a custom Function's own jvp.

https://github.com/pytorch/pytorch/issues/192985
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
    def jvp(ctx, tangent):
        return tangent * 9


def fn(x, direction):
    return torch.func.jvp(lambda v: Boosted.apply(v).tanh(), (x,), (direction,))


def make_inputs():
    return torch.randn(3), torch.randn(3)
