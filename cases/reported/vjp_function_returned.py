"""The pullback that func.vjp makes must be usable after the function returns it.

https://github.com/pytorch/pytorch/issues/172026
"""

import torch


def fn(x):
    return torch.func.vjp(torch.sin, x)


def history(fn):
    _, pullback = fn(torch.zeros(2))
    return pullback(torch.ones(2))
