"""func.hessian must be applicable to a function that is itself a func.hessian.

https://github.com/pytorch/pytorch/issues/154284
"""

import torch

CALLS = ["grad"]
layer = torch.nn.Linear(2, 1)


def fn(x):
    return torch.func.hessian(torch.func.hessian(lambda v: layer(v).tanh()))(x)


def make_inputs():
    return (torch.ones(2),)
