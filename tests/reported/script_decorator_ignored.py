"""Eager returns an untracked result from a function decorated with no_grad."""

import torch

CALLS = ["grad"]


@torch.no_grad()
def fn(t):
    return t * 3


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
