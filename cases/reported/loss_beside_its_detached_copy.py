"""A loss must stay on the tape when it is also returned detached, for logging.

https://github.com/pytorch/pytorch/issues/100348
"""

import torch

CALLS = ["grad"]


def fn(x):
    error = x.square().sum()
    return error, error.detach()


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
