"""Eager sees grad mode off inside a function decorated with no_grad."""

import torch

CALLS = ["grad"]


@torch.no_grad
def fn(t):
    return t + 5, torch.is_grad_enabled()


def make_inputs():
    return (torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True),)
