"""Backward must use the value that a buffer had before the forward updated it.

https://github.com/pytorch/pytorch/pull/197039
"""

import torch


def fn(x, level):
    out = x * level.cos()
    level.add_(1)
    return out


def make_inputs():
    return torch.tensor([0.4, 1.1, -0.8], requires_grad=True), torch.tensor([0.2, 0.5, 0.9])
