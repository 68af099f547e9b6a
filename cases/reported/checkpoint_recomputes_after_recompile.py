"""A checkpointed call must be recomputable after a later call with another batch size.

https://github.com/pytorch/pytorch/issues/166926
"""

import torch
from torch.utils.checkpoint import checkpoint


def fn(x, w):
    return (x @ w).sin().sum(0).cos() @ w


def history(fn):
    w = torch.eye(3, requires_grad=True)
    a, b = torch.ones(2, 3, requires_grad=True), torch.ones(400, 3, requires_grad=True)
    first = checkpoint(fn, a, w, use_reentrant=False)
    checkpoint(fn, b, w, use_reentrant=False)
    first.sum().backward()
    return a.grad
