"""Exporting an exported program again must leave one block for each no_grad block.

https://github.com/pytorch/pytorch/pull/163295
"""

import torch

CALLS = ["grad"]


def fn(t):
    hidden = t * 4
    with torch.no_grad():
        offset = hidden - 1
    return offset * hidden


def make_inputs():
    return (torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True),)
