"""A gradient that the function assigns must be there when the function reads it back.

https://github.com/pytorch/pytorch/issues/117184
"""

import torch

BACKWARD = False
CALLS = ["grad", "grad"]


def fn(weight, estimate):
    weight.grad = estimate * 2
    weight.grad = weight.grad.clamp(-1, 1)
    return weight.grad.norm()


def make_inputs():
    return torch.zeros(3), torch.tensor([0.4, 1.1, -0.8])
