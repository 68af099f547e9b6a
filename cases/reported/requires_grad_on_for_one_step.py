"""An input that requires grad for one step must get the gradient of that step alone.

https://github.com/pytorch/pytorch/issues/113290
"""

import torch


def fn(x, w):
    x.requires_grad = True
    tracked = x.sin()
    x.requires_grad = False
    return tracked * w + x.exp()


def history(fn):
    x, w = torch.randn(3), torch.randn(3, requires_grad=True)
    out = fn(x, w)
    x.requires_grad = True
    out.sum().backward()
    return x.grad, w.grad
