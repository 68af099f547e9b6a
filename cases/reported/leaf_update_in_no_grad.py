"""A leaf input must accept an in-place update while grad is off.

https://github.com/pytorch/pytorch/issues/90844
"""

import torch

CALLS = ["grad"]


def fn(weight):
    with torch.no_grad():
        weight.sub_(0.5)
    return weight * weight


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
