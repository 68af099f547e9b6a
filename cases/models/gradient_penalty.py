"""A critic's gradient penalty, whose backward differentiates the critic a second time."""

import torch

CALLS = ["grad", "grad"]

critic = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))


def fn(x):
    score = critic(x)
    (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
    return score.mean() + 10 * (slope.norm(dim=1) - 1).square().mean()


def make_inputs():
    return (torch.randn(5, 4, requires_grad=True),)
