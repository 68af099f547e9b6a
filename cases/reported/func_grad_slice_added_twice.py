"""func.grad must count each of two in-place additions to one slice.

https://github.com/pytorch/pytorch/issues/136662
"""

import torch

CALLS = ["grad"]


def energy(v):
    bins = v.new_zeros(3, 2)
    for sample in (v[:, 1], v[:, 3]):
        bins[:, 1] += sample.square()
    return bins.sum()


def fn(x):
    return torch.func.grad(energy)(x)


def make_inputs():
    return (torch.randn(3, 4),)
