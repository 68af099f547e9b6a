"""set_ on a view of a leaf must be allowed while grad is off.

https://github.com/pytorch/pytorch/issues/110843
"""

import torch

CALLS = ["grad"]


def fn(arena, shard):
    with torch.no_grad():
        shard.set_(arena[3:])
    return arena * 2


def make_inputs():
    arena = torch.randn(6, requires_grad=True)
    return arena, arena[3:]
