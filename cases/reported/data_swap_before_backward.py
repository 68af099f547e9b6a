"""Assigning to a saved tensor's data must not make a pending backward refuse to run.

https://github.com/pytorch/pytorch/issues/139152
"""

import torch


def fn(weight, fresh):
    with torch.no_grad():
        weight.data = fresh * 0.5
    return fresh.sum()


def history(fn):
    weight = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    pending = weight.sin().sum()
    fn(weight, torch.tensor([3.0, 1.0, 2.0]))
    pending.backward()
    return weight.grad
