"""A checkpointed block's side effect must happen again when backward recomputes it.

https://github.com/pytorch/pytorch/issues/124866
"""

import torch
from torch.utils.checkpoint import checkpoint

runs = torch.zeros(())


def block(hidden):
    runs.add_(1)
    return hidden.sin()


def fn(x):
    return checkpoint(block, x * 2, use_reentrant=False)


def history(fn):
    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    fn(x).sum().backward()
    return x.grad, runs.clone()
