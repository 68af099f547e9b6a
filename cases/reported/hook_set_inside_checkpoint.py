"""A hook must see a tensor's whole gradient, from inside a checkpoint and from outside it.

https://github.com/pytorch/pytorch/pull/181763
"""

import torch
from torch.utils.checkpoint import checkpoint


def block(hidden):
    # Eager registers it again as it recomputes, so applying it twice must change nothing.
    hidden.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
    return hidden.tanh()


def fn(x):
    hidden = x * 3
    return checkpoint(block, hidden, use_reentrant=False) + hidden.square()


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
