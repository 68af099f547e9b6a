"""Returning a detached alias of an input that is updated in place must not cut its gradient.

https://github.com/pytorch/pytorch/issues/128035
"""

import torch


def fn(hidden):
    frozen = hidden.detach()
    hidden.div_(4)
    return hidden, frozen


def history(fn):
    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    hidden, _ = fn(x.sin())
    hidden.square().sum().backward()
    return x.grad
