"""Overlapping windows from unfold must accept an idempotent in-place update.

https://github.com/pytorch/pytorch/issues/165409
"""

import torch

CALLS = ["grad"]


def fn(x):
    return (x + x).unfold(0, 3, 2).abs_()


def make_inputs():
    return (-torch.ones(5),)
