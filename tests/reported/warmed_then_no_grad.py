"""Eager returns an untracked result once the caller turns grad off."""

import torch

CALLS = ["grad", "grad", "grad", "grad", "no_grad"]


def fn(t):
    return t.sin().tanh()


def make_inputs():
    return (torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True),)
