"""The weight of the branch that cond does not take must get the gradient that eager gives it.

https://github.com/pytorch/pytorch/issues/141301
"""

import torch

CALLS = ["grad", "grad"]


def fn(x, near, far):
    return torch.cond(x.sum() < 4, lambda v: v + near.sin(), lambda v: v / far, (x,))


def make_inputs(call):
    near = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    return torch.full((3,), call + 1.0), near, torch.full((3,), 2.5, requires_grad=True)
