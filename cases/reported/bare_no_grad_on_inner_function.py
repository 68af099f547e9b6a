"""An inner function decorated with no_grad, without parentheses, must run with grad off.

https://github.com/pytorch/pytorch/issues/111528
"""

import torch


def fn(x):
    @torch.no_grad
    def baseline(v):
        return v.mean()

    return (x - baseline(x)).square()


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
