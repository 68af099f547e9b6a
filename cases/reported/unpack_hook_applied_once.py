"""The caller's saved-tensor hooks must act once on each saved tensor.

https://github.com/pytorch/pytorch/issues/116221
"""

import torch


def fn(x, w):
    return x * w


def history(fn):
    x, w = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t - 1, lambda t: t + 4):
        out = fn(x, w)
    out.sum().backward()
    return x.grad, w.grad
