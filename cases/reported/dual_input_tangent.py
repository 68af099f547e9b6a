"""A dual input's tangent must reach the output.

https://github.com/pytorch/pytorch/issues/187284
"""

import torch
from torch.autograd import forward_ad


def fn(x):
    return x.tanh() * 3


def history(fn):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor([0.4, 1.1, -0.8]), torch.ones(3))
        return forward_ad.unpack_dual(fn(dual)).tangent
