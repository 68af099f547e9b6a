"""A view of a whole result must be an object of its own, so that reshaping it spares the result.

https://github.com/pytorch/pytorch/pull/191844
"""

import torch

CALLS = ["no_grad"]


def fn(x):
    result = x.cos()
    return result, result.view(result.shape)


def make_inputs():
    return (torch.randn(6),)
