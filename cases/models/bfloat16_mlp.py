"""A bfloat16 MLP. A compiler that fuses it rounds less often than eager, and so differently."""

import torch
from torch import nn

fn = nn.Sequential(
    nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 4)
).to(torch.bfloat16)


def make_inputs():
    return (torch.randn(8, 16, dtype=torch.bfloat16, requires_grad=True),)
