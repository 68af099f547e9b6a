"""A tensor created with requires_grad must be tracked, as must what is computed from it.

https://github.com/pytorch/pytorch/issues/99455
"""

import torch


def fn(x):
    gain = torch.full((3,), 1.5, requires_grad=True)
    return gain * x, gain


def history(fn):
    out, gain = fn(torch.tensor([0.4, 1.1, -0.8]))
    out.sum().backward()
    return gain.grad
