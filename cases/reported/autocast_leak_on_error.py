"""An error inside an autocast block must leave autocast off for the caller.

https://github.com/pytorch/pytorch/issues/195488
"""

import torch

CALLS = ["grad"]
RAISES = True


def fn(x, w, labels):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return (x @ w).gather(1, labels)


def make_inputs():
    return torch.randn(2, 3), torch.randn(3, 4, requires_grad=True), torch.tensor([[1], [8]])
