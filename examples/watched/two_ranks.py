"""DDP with a frozen encoder, on gloo.

torchrun --nproc-per-node 2 two_ranks.py [BACKEND]
"""

import sys

import torch
from torch import distributed, nn


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(8, 8)

    @torch.no_grad()
    def forward(self, x):
        return self.encoder(x).relu()


distributed.init_process_group("gloo")
torch.manual_seed(rank := distributed.get_rank())
model = nn.Sequential(Features(), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 1))
parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
step = torch.compile(parallel, backend=sys.argv[1] if sys.argv[1:] else "inductor")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in range(4):
    loss = step(torch.randn(6, 8)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {rank}.{batch}: {loss.item()!r}\n", end="", flush=True)
distributed.destroy_process_group()
