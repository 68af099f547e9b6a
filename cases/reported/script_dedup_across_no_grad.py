"""Of two equal products, the one outside no_grad must stay on the tape.

https://github.com/pytorch/pytorch/issues/75788
"""

import torch

CALLS = ["grad", "grad", "grad"]


def fn(t):
    with torch.no_grad():
        frozen = t * 3
    return t * 3 + frozen


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
