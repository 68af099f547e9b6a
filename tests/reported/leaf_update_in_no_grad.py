"""Eager allows an in-place update of a leaf input while grad is off."""

import torch

CALLS = ["grad"]


def fn(weight):
    with torch.no_grad():
        weight.sub_(0.5)
    return weight * weight


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
