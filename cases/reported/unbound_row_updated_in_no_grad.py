"""A row from unbind must accept an in-place update while grad is off.

https://github.com/pytorch/pytorch/pull/195359
"""

import torch


def fn(row, w):
    with torch.no_grad():
        row.clamp_(min=0)
    return w.sin()


def history(fn):
    grid = torch.linspace(-1, 1, 6, requires_grad=True).view(2, 3) * 2
    w = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    fn(grid.unbind()[0], w).sum().backward()
    return grid.detach(), w.grad
