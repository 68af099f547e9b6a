"""An update of a tracked, strided view must reach the right elements of its base, in backward too.

https://github.com/pytorch/pytorch/issues/93363
"""

import torch


def fn(column):
    column.mul_(-3)


def history(fn):
    x = torch.randn(3, 2, requires_grad=True)
    grid = x + 1
    fn(grid[:, 1])
    grid.square().sum().backward()
    return grid, x.grad
