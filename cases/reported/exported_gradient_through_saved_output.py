"""A gradient taken inside must be exportable through an operator that saves its output.

https://github.com/pytorch/pytorch/issues/146719
"""

import torch

CALLS = ["grad"]
BACKWARD = False


def fn(x):
    return torch.autograd.grad(x.sqrt().sum(), x)[0]


def make_inputs():
    return (torch.tensor([1.0, 4.0], requires_grad=True),)
