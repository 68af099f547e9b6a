"""retain_graph must be allowed after an earlier call's backward went without it.

https://github.com/pytorch/pytorch/pull/130580
"""

import torch


def fn(x, w):
    return (x @ w).sin()


def history(fn):
    x, w = torch.randn(2, 3), torch.randn(3, 4, requires_grad=True)
    fn(x, w).sum().backward()
    loss = fn(x, w).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    return w.grad
