"""A bare set_grad_enabled must still be in force after the call returns.

https://github.com/pytorch/pytorch/issues/112072
"""

import torch

CALLS = ["grad", "grad"]


def fn(x):
    tracked = x.sin()
    torch.set_grad_enabled(False)
    return tracked, x.cos()


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
