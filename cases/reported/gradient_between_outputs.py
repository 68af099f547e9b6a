"""One output must be differentiable with respect to another that it was computed from.

https://github.com/pytorch/pytorch/issues/132929
"""

import torch


def fn(x):
    code = x.tanh()
    return code, code.square().sum()


def history(fn):
    code, score = fn(torch.tensor([0.4, 1.1, -0.8], requires_grad=True))
    return torch.autograd.grad(score, code, allow_unused=True)
