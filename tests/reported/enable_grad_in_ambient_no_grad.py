"""Eager tracks only the product made under enable_grad when the caller has grad off."""

import torch

CALLS = ["no_grad", "grad"]


def fn(t):
    plain = t * 3
    with torch.enable_grad():
        tracked = t * 3
    return tracked, plain


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
