"""A model that gives its own target. Compiled on torch 2.13, it does not learn."""

import torch
from torch import nn


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        with torch.no_grad():
            target = self.norm(x)
        return self.norm(x), target


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 8), Head()

    def forward(self, x):
        return self.head(self.body(x).relu())


model, predictor = torch.compile(Model(), backend="aot_eager"), nn.Linear(8, 8)
optimizer = torch.optim.SGD([*model.parameters(), *predictor.parameters()], lr=0.1)
for _ in range(3):
    features, target = model(torch.randn(5, 4))
    nn.functional.mse_loss(predictor(features), target).backward()
    optimizer.step()
    optimizer.zero_grad()
