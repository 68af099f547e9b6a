"""jacrev of a scalar that is also its own aux must keep the batch's shape under vmap.

https://github.com/pytorch/pytorch/issues/154036
"""

import torch

CALLS = ["grad"]


def slope(point):
    return torch.func.jacrev(lambda v: (v, v), has_aux=True)(point)[0] * point


def fn(points):
    return torch.vmap(slope)(points)


def make_inputs():
    return (torch.randn(5),)
