"""Backward must refuse to run after a saved input was overwritten.

https://github.com/pytorch/pytorch/issues/197887
"""

import torch


def fn(batch, w):
    return batch @ w


def history(fn):
    batch, w = torch.randn(4, 2), torch.randn(2, 3, requires_grad=True)
    out = fn(batch, w)
    batch.fill_(6)
    out.sum().backward()
    return w.grad
