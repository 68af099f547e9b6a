"""An operator with no derivative must run on a tracked input, as long as nobody calls backward.

https://github.com/pytorch/pytorch/issues/148856
"""

import torch


def fn(x):
    return torch.heaviside(x, torch.ones(()))


def history(fn):
    return fn(torch.ones(2, requires_grad=True))
