"""retain_grad on an input that is no leaf must leave a gradient on it.

https://github.com/pytorch/pytorch/issues/146212
"""

import torch


def fn(hidden):
    gate = hidden.sigmoid()
    torch._dynamo.graph_break()  # or else retain_grad keeps the whole function from compiling
    hidden.retain_grad()
    return hidden * gate


def history(fn):
    hidden = torch.tensor([0.4, 1.1, -0.8], requires_grad=True) * 2
    fn(hidden).sum().backward()
    return hidden.grad
