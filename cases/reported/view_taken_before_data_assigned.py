"""A returned view of an input must keep the old values when the input is then given new data.

https://github.com/pytorch/pytorch/issues/94773
"""

import torch

CALLS = ["grad"]


def fn(x):
    view = x[:]
    x.data = torch.ones(2)
    return view


def make_inputs():
    return (torch.zeros(2),)
