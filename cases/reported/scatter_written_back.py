"""A result that is also copied into an input must not share that input's memory.

https://github.com/pytorch/pytorch/pull/195484
"""

import torch

CALLS = ["grad"]


def fn(table, rows):
    patched = table.slice_scatter(rows, dim=0, start=1, end=3)
    table.copy_(patched)
    return patched


def make_inputs():
    return torch.randn(4, 2), torch.randn(2, 2)
