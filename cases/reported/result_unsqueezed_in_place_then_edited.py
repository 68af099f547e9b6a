"""A result that was reshaped in place is no view, so the caller must be able to edit it.

https://github.com/pytorch/pytorch/issues/90507
"""

import torch


def fn(x):
    y = x * 2
    y.unsqueeze_(0)
    return y


def history(fn):
    x = torch.ones(2, requires_grad=True)
    fn(x).mul_(2).sum().backward()
    return x.grad
