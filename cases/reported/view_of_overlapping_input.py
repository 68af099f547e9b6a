"""A view of an input that lies inside another, updated input must start at the right element.

https://github.com/pytorch/pytorch/issues/198095
"""

import torch

CALLS = ["grad"]


def fn(whole, tail):
    whole.neg_()
    return tail[:2]


def make_inputs():
    whole = torch.linspace(1, 8, 8)
    return whole, whole[5:]
