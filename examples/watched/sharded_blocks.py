"""FSDP2 with each block compiled, on gloo.

torchrun --nproc-per-node 2 sharded_blocks.py [BACKEND]
"""

import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        hidden = torch.tanh(self.up(self.norm(x)))
        return x + self.dropout(self.down(hidden))


distributed.init_process_group("gloo")
mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), Block(), Block(), Block(), nn.Linear(16, 1))
for block in model[1:-1]:
    block.compile(backend=sys.argv[1] if sys.argv[1:] else "inductor")
    fully_shard(block, mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
torch.manual_seed(rank := distributed.get_rank())
for batch in range(4):
    loss = model(torch.randn(6, 8)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {rank}.{batch}: {loss.item()!r}\n", end="", flush=True)
distributed.destroy_process_group()
