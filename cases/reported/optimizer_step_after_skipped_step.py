"""An optimizer must step again once a gradient is back, after a step in which it was None.

https://github.com/pytorch/pytorch/pull/121291
"""

import torch

kept, skipped = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(2))
optimizer = torch.optim.SGD([kept, skipped], lr=0.25)


def fn():
    optimizer.step()


def history(fn):
    for has_gradient in (True, False, True):
        kept.grad = torch.full((3,), 0.5)
        skipped.grad = torch.full((2,), -1.5) if has_gradient else None
        fn()
    return kept.detach().clone(), skipped.detach().clone()
