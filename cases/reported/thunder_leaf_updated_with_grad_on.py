"""An in-place update of a leaf that requires grad must be refused while grad is on.

https://github.com/Lightning-AI/lightning-thunder/issues/1284
"""

import torch

CALLS = ["grad"]
RAISES = True


def fn(weight, step):
    weight.sub_(step)
    return weight.tanh()


def make_inputs():
    return torch.tensor([0.4, 1.1, -0.8], requires_grad=True), torch.full((3,), 0.1)
