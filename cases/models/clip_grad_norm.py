"""clip_grad_norm_ rescales the gradients in place, under a no_grad decorator of its own."""

import torch

CALLS = ["grad", "grad"]
BACKWARD = False

model = torch.nn.Linear(4, 2)


def fn(x):
    model(x).square().sum().backward()
    return torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=0.5)


def make_inputs():
    return (torch.randn(8, 4),)
