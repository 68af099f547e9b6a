"""When the caller has grad off, only what is made under enable_grad must be tracked.

https://github.com/pytorch/pytorch/issues/114338
"""

import torch

CALLS = ["no_grad", "grad"]


def fn(t):
    plain = t * 3
    with torch.enable_grad():
        tracked = t * 3
    return tracked, plain


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
