"""The backward of a result must run under vmap, to give several products at once.

https://github.com/pytorch/pytorch/issues/138422
"""

import torch


def fn(x):
    return x.tanh() * x


def history(fn):
    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    out = fn(x)
    return torch.vmap(lambda row: torch.autograd.grad(out, x, row)[0])(torch.randn(2, 3))
