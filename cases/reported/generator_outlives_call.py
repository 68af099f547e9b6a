"""A returned generator must run when it is consumed, under the mode in force there.

https://github.com/pytorch/pytorch/issues/198190
"""

import torch


def powers(base):
    yield base.square()
    yield base.pow(3)


def fn(x):
    return powers(x + 1)


def history(fn):
    pending = fn(torch.tensor([0.4, 1.1, -0.8], requires_grad=True))
    tracked = next(pending)
    with torch.no_grad():
        untracked = next(pending)
    return tracked.requires_grad, untracked.requires_grad, tracked + untracked
