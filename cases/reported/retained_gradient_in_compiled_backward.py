"""A compiled backward must leave a gradient on an output that retains it.

https://github.com/pytorch/pytorch/issues/138901
"""

import torch

CALLS = ["grad"]


def fn(x):
    activation = x.tanh()
    activation.retain_grad()
    return activation, activation.square()


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
