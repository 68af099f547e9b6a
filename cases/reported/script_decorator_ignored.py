"""A function decorated with no_grad must return an untracked result.

https://github.com/pytorch/pytorch/pull/50129
"""

import torch

CALLS = ["grad"]


@torch.no_grad()
def fn(t):
    return t * 3


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
