"""What is computed from a dtype view of an input must not see that input's later update.

https://github.com/pytorch/pytorch/issues/198101
"""

import torch

CALLS = ["grad"]


def fn(x):
    y = x.view(torch.int32) * 2
    y.sub_(-4)
    x[:, 2:5] = 2
    return y.view(torch.int64)


def make_inputs():
    return (torch.arange(12).reshape(2, 6),)
