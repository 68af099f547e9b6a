"""func.grad must count both of two equal in-place additions to a slice.

https://github.com/pytorch/pytorch/issues/136662
"""

import torch

CALLS = ["grad"]


def energy(v):
    total = torch.zeros_like(v)
    for _ in range(2):
        total[:, 1] += v[:, 3].abs()
    return total.sum()


def fn(x):
    return torch.func.grad(energy)(x)


def make_inputs():
    return (torch.randn(3, 4),)
