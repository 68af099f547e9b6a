"""An in-place update of a clone must leave the original alone.

https://github.com/Lightning-AI/lightning-thunder/issues/2793
"""

import torch

CALLS = ["grad"]


def fn(x):
    scratch = x.clone()
    scratch.mul_(6)
    return scratch - x


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8]),)
