"""A hook put on an intermediate after a graph break must change the gradient.

https://github.com/pytorch/pytorch/issues/91468
"""

import torch

CALLS = ["grad"]


def fn(t):
    middle = t * 2
    end = middle * middle
    torch._dynamo.graph_break()
    middle.register_hook(lambda g: g * 10)
    return end


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
