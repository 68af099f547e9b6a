"""A view of a tracked input keeps requires_grad in inference mode.

torch 2.6 leaves inference mode on while it compiles, and the view loses the flag.
"""

import torch

CALLS = ["inference"]


def fn(weight):
    return weight.view(3, 2)


def make_inputs():
    return (torch.ones(2, 3, requires_grad=True),)
