"""vmap must use a custom Function's own vmap rule.

https://github.com/pytorch/pytorch/pull/186330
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
    def vmap(info, in_dims, v):
        return v * 9, in_dims[0]


def fn(x):
    return torch.vmap(lambda row: Boosted.apply(row).tanh())(x)


def make_inputs():
    return (torch.linspace(-0.3, 0.2, 6).view(2, 3).requires_grad_(),)
