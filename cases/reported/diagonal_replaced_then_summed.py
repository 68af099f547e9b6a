"""Every element off a replaced diagonal must get its gradient from a sum.

https://github.com/pytorch/pytorch/issues/182012
"""

import torch

CALLS = ["grad"]


def fn(matrix, diagonal):
    return matrix.diagonal_scatter(diagonal).sum()


def make_inputs():
    return torch.randn(3, 3, requires_grad=True), torch.randn(3, requires_grad=True)
