"""A no_grad result that is made a new leaf must receive a gradient.

https://github.com/pytorch/pytorch/issues/123713
"""

import torch

CALLS = ["grad"]


def fn(t):
    with torch.no_grad():
        feature = t + 4
    feature.requires_grad_()
    return feature * feature, feature, feature.requires_grad


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
