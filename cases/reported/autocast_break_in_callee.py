"""A graph break in a callee's autocast block must not lower the precision of its caller.

https://github.com/pytorch/pytorch/issues/102414
"""

import torch

CALLS = ["grad"]


def rough(x, w):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        hidden = x @ w
        torch._dynamo.graph_break()
        return hidden.relu()


def fn(x, w):
    return x @ w, rough(x, w)


def make_inputs():
    return torch.randn(2, 3), torch.randn(3, 4, requires_grad=True)
