"""A context object built before a graph break must take effect only where it is entered.

https://github.com/pytorch/pytorch/issues/124900
"""

import torch

CALLS = ["grad"]


def fn(t):
    shifted = t + 2
    guard = torch.no_grad()
    torch._dynamo.graph_break()
    with guard:
        frozen = shifted * 3
    return frozen, shifted * frozen


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
