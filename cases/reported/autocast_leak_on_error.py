"""An error inside an autocast block must close it, or later blocks reuse stale casts of a weight.

https://github.com/pytorch/pytorch/issues/195488
"""

import contextlib

import torch

RAISES = True


def fn(x, w, labels):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return (x @ w).gather(1, labels)


def history(fn):
    x, w = torch.ones(2, 3), torch.ones(3, 4, requires_grad=True)
    with contextlib.suppress(RuntimeError):
        fn(x, w, torch.tensor([[1], [8]]))
    with torch.no_grad():
        w.mul_(2)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return x @ w
