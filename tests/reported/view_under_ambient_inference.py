"""Eager keeps requires_grad on a view of an ordinary input taken in inference mode."""

import torch

CALLS = ["inference"]


def fn(t):
    return t.view(-1)


def make_inputs():
    return (torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True),)
