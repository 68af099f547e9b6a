"""A whole training step with Adam.

The bias before the BatchNorm has no true gradient. Adam divides its rounding noise by its own size,
so two right compilers move that bias differently.
"""

import torch

CALLS = ["grad", "grad"]
BACKWARD = False

model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def fn(x, target):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), target)
    loss.backward()
    optimizer.step()
    return loss.detach()


def make_inputs():
    return torch.randn(8, 4), torch.randn(8, 2)
