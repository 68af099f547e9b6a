"""Eager tracks the second of two equal products; only the first is under no_grad."""

import torch

CALLS = ["grad", "grad", "grad"]


def fn(t):
    with torch.no_grad():
        frozen = t * 3
    return t * 3 + frozen


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
