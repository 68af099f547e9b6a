"""An input that only feeds an unused output must get no gradient.

https://github.com/pytorch/pytorch/issues/131794
"""

import torch


def fn(a, b):
    return a.tanh(), b.exp()


IGNORE = ["output[1]"]


def make_inputs():
    return torch.randn(2, requires_grad=True), torch.randn(2, requires_grad=True)
