"""A product with 1 must be a new tensor, so that editing it leaves the input alone.

https://github.com/pytorch/pytorch/issues/197893
"""

import torch

CALLS = ["grad"]


def fn(x):
    return x * 1.0


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8]),)
