"""After detach_, a tensor must say that it does not require grad.

https://github.com/pytorch/pytorch/issues/176854
"""

import torch


def fn(x):
    target = x.cos()
    target.detach_()
    return x * target, target.requires_grad


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
