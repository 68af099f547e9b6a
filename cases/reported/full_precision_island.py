"""A block with autocast off must have a float32 backward, when called under autocast.

https://github.com/pytorch/pytorch/issues/179804
"""

import torch


def fn(x, w):
    with torch.autocast("cpu", enabled=False):
        return x @ w


def history(fn):
    x, w = torch.randn(3, 5), torch.randn(5, 2, requires_grad=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        out = fn(x, w)
    out.sum().backward()
    return w.grad
