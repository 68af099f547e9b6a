"""A backward under compiled autograd must accumulate onto an existing sparse gradient.

https://github.com/pytorch/pytorch/issues/154161
"""

import torch

TORCH_CONFIG = {"torch._dynamo.config.compiled_autograd": True}


def fn(p):
    p.backward(torch.ones(2))


def history(fn):
    p = torch.ones(2, requires_grad=True)
    p.grad = torch.tensor([0.0, 2.0]).to_sparse()
    fn(p)
    return p.grad
