"""A view must keep the old numbers when its base is given new data.

https://github.com/pytorch/pytorch/issues/94773
"""

import torch

CALLS = ["grad"]


def fn(state):
    before = state[1:]
    state.data = torch.full((4,), 9.0)
    return before


def make_inputs():
    return (torch.randn(4),)
