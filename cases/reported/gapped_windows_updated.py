"""An update through unfold must spare the elements that lie between its windows.

https://github.com/pytorch/pytorch/issues/198102
"""

import torch

CALLS = ["grad"]


def fn(x):
    x.unfold(0, 1, 2).add_(1)
    return x


def make_inputs():
    return (torch.ones(3),)
