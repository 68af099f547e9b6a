"""Only the output that depends on a tracked input must require grad.

https://github.com/Lightning-AI/lightning-thunder/issues/1768
"""

import torch

CALLS = ["grad"]


def fn(weight, position):
    return weight * 2, position.cos()


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([3.0, 4.0]))
