"""Slices of a result must stay on the tape when the whole result is also returned detached.

https://github.com/pytorch/pytorch/pull/194479
"""

import torch

CALLS = ["grad"]


def fn(x):
    packed = x.tanh()
    return packed.detach(), packed[:2], packed[2:]


def make_inputs():
    return (torch.randn(5, requires_grad=True),)
