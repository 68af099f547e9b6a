"""Backward must work when a view taken with grad off is returned beside the loss.

https://github.com/pytorch/pytorch/issues/173926
"""

import torch

CALLS = ["grad"]


def fn(t):
    hidden = t * t
    with torch.no_grad():
        column = hidden.unsqueeze(1)
    return hidden.sum(), column


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
