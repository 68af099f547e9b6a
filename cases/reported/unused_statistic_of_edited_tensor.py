"""A statistic that nobody differentiates must not forbid a later in-place edit of its operand.

https://github.com/pytorch/pytorch/issues/132597
"""

import torch


def fn(x):
    y = x * 2
    spread = y.std()
    y[0] = 1.0
    return y, spread


def history(fn):
    x = torch.arange(3.0, requires_grad=True)
    fn(x)[0].sum().backward()
    return x.grad
