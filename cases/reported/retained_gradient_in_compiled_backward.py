"""A compiled backward must run through an input that retains its gradient.

https://github.com/pytorch/pytorch/issues/138901
"""

import torch

CALLS = ["grad"]


def fn(activation):
    return activation.square()


def make_inputs():
    activation = torch.tensor([0.4, 1.1, -0.8], requires_grad=True).tanh()
    activation.retain_grad()
    return (activation,)
