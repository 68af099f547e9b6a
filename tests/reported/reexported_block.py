"""Eager runs one step with grad off; the exported graph should hold one block for it."""

import torch

CALLS = ["grad"]


def fn(t):
    hidden = t * 4
    with torch.no_grad():
        offset = hidden - 1
    return offset * hidden


def make_inputs():
    return (torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True),)
