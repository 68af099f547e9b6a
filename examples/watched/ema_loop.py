"""A student and its EMA teacher, with autocast and gradient accumulation.

python ema_loop.py [BACKEND]
"""

import copy
import sys

import torch
from torch import nn


class Distiller(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 8)
        self.student = nn.Sequential(*layers)
        self.teacher = copy.deepcopy(self.student)

    def forward(self, x):
        with torch.no_grad():
            target = self.teacher(x).softmax(-1)
        return nn.functional.cross_entropy(self.student(x), target)


torch.manual_seed(0)
model = Distiller()
step = torch.compile(model, backend=sys.argv[1] if sys.argv[1:] else "inductor")
optimizer = torch.optim.AdamW(model.student.parameters(), lr=1e-2)
for epoch in range(2):
    model.train()
    for batch in range(4):
        with torch.autocast("cpu", torch.bfloat16):
            loss = step(torch.randn(12, 16))
        (loss / 2).backward()
        if batch % 2:
            optimizer.step()
            optimizer.zero_grad()
            for mean, now in zip(
                model.teacher.parameters(), model.student.parameters(), strict=True
            ):
                mean.data.lerp_(now.data, 0.1)
        print(f"loss {epoch}.{batch}: {loss.item()!r}")
    model.eval()
    with torch.no_grad():
        print(f"loss in evaluation: {step(torch.randn(12, 16)).item()!r}")
