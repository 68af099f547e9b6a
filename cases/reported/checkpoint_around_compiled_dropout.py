"""A checkpoint around the call must be able to recompute it, dropout included.

https://github.com/pytorch/pytorch/issues/121966
"""

import torch
from torch.utils.checkpoint import checkpoint


def fn(x):
    return torch.dropout(x.tanh(), 0.25, train=True)


def history(fn):
    x = torch.linspace(-1, 1, 12, requires_grad=True)
    checkpoint(fn, x, use_reentrant=False).square().sum().backward()
    return x.grad
