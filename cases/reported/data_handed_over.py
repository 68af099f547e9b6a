"""A tensor given another's data must keep it when the other is given new data.

https://github.com/pytorch/pytorch/issues/113030
"""

import torch

CALLS = ["grad"]


def fn(active, staged):
    active.data = staged
    staged.data = torch.full((2,), 7.0)
    return active + 1


def make_inputs():
    return torch.randn(4), torch.randn(4)
