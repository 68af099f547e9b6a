"""Under a zero activation budget, backward must use the forward's random mask.

https://github.com/pytorch/pytorch/issues/190758
"""

import torch

TORCH_CONFIG = {"torch._functorch.config.activation_memory_budget": 0.0}


def fn(x):
    return x * (torch.rand_like(x) > 0.5)


def make_inputs():
    return (torch.ones(12, requires_grad=True),)
