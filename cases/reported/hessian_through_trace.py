"""func.hessian must not gain a constant in its entries when the function takes a trace.

https://github.com/pytorch/pytorch/issues/190855
"""

import torch

CALLS = ["grad"]


def energy(m):
    return (1 / (m + torch.trace(m) * torch.eye(2))).mean()


def fn(x):
    return torch.func.hessian(energy)(x)


def make_inputs():
    return (torch.tensor([[0.1, 0.2], [0.4, 0.5]]),)
