"""Eager makes a no_grad result a new leaf, which then receives a gradient."""

import torch

CALLS = ["grad"]


def fn(t):
    with torch.no_grad():
        feature = t + 4
    feature.requires_grad_()
    return feature * feature, feature, feature.requires_grad


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
