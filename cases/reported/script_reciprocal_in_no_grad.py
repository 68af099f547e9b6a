"""A constant computed under no_grad must not require grad, however often the function has run.

https://github.com/pytorch/pytorch/issues/128261
"""

import torch

CALLS = ["grad", "grad", "grad"]


def fn(x, temperature: float):
    with torch.no_grad():
        sharpness = 2.0 / torch.tensor(temperature)
    if sharpness.requires_grad:
        return -x
    return x


def make_inputs():
    return torch.tensor([0.4, 1.1, -0.8], requires_grad=True), 0.7
