"""No gradient must flow through what a no_grad block computes.

https://github.com/Lightning-AI/lightning-thunder/pull/589
"""

import torch

CALLS = ["grad"]


def fn(x):
    with torch.no_grad():
        scale = x.abs() + 1
    return x / scale


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
