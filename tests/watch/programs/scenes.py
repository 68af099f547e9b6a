"""Runs each function of a program in turn, so that many share one start of torch."""

import sys

import torch

SCENES = []


def scene(function):
    SCENES.append(function)
    return function


def play():
    for function in SCENES:
        if function.__name__ in (sys.argv[1:] or [function.__name__]):
            torch.compiler.reset()
            torch.manual_seed(0)
            shown = function()
            # The random state and dynamo's count of its work are part of what must not change.
            counts = torch._dynamo.utils.counters["stats"]["unique_graphs"]
            print(f"SHOWN {function.__name__}", shown, torch.rand(1).item(), counts, flush=True)


def train(step, model, steps=3, shape=(5, 4)):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := step(torch.randn(shape)).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, [parameter.sum().item() for parameter in model.parameters()]


def mlp(*between):
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 8), *between, nn.Tanh(), nn.Linear(8, 4))
