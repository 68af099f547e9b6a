"""An in-place update of one input must show in another that views it with a different dtype.

https://github.com/pytorch/pytorch/issues/194747
"""

import torch


def fn(x, bits):
    x.add_(1)
    return bits + 1


def history(fn):
    x = torch.zeros(2)
    return fn(x, x.view(torch.int32))
