"""Grad must stay off for a whole block, on both sides of a graph break.

https://github.com/pytorch/pytorch/pull/88537
"""

import torch

CALLS = ["grad"]


def fn(t):
    with torch.no_grad():
        first = t * 2
        torch._dynamo.graph_break()
        second = t * first
    return second, t + second


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
