"""A copy of an input must hold the values from before that input's update.

https://github.com/pytorch/pytorch/issues/198131
"""

import torch

CALLS = ["grad"]


def fn(previous, current):
    previous[:] = current[:]
    current.mul_(0.5)
    return current.sum()


def make_inputs():
    return torch.zeros(5), torch.linspace(1, 3, 5)
