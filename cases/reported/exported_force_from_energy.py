"""A gradient taken inside the function must follow each call's input, and stay off the tape.

https://github.com/pytorch/pytorch/issues/125984
"""

import torch

CALLS = ["grad", "grad"]


def fn(position):
    (force,) = torch.autograd.grad(-position.cos().sum(), position)
    return force


def make_inputs(call):
    return (torch.linspace(call, 2, 4, requires_grad=True),)
