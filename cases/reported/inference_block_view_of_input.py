"""A view of an ordinary input must be allowed inside an inference block.

https://github.com/pytorch/pytorch/pull/181106
"""

import torch

CALLS = ["grad"]


def fn(t):
    with torch.inference_mode():
        return t.view(2, 2) * 2


def make_inputs():
    return (torch.arange(4.0),)
