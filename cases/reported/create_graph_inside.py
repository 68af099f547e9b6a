"""A gradient taken with create_graph must stay differentiable.

https://github.com/pytorch/pytorch/issues/181581
"""

import torch


def fn(x, w):
    (slope,) = torch.autograd.grad((x @ w).sum(), x, create_graph=True)
    return slope


def make_inputs():
    return torch.randn(2, 3, requires_grad=True), torch.randn(3, 2, requires_grad=True)
