"""A result must be differentiable twice.

https://github.com/pytorch/pytorch/issues/91469
"""

import torch


def fn(x):
    return x.sin() * x


def history(fn):
    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    (slope,) = torch.autograd.grad(fn(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.sum(), x)
