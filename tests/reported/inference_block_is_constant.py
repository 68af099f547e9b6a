"""Eager treats what an inference block computes as a constant in backward."""

import torch

CALLS = ["grad"]


def fn(t):
    with torch.inference_mode():
        offset = t * 3
    return t * 2 + offset


def make_inputs():
    return (torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True),)
