"""An empty input that is given as out must be resized and filled.

https://github.com/pytorch/pytorch/pull/186478
"""

import torch

CALLS = ["grad"]


def fn(x, counts, edges):
    torch.histogram(x, 2, out=(counts, edges))
    return counts


def make_inputs():
    return torch.arange(4.0), torch.empty(0), torch.empty(0)
