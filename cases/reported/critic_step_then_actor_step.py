"""Backward through a detached sample must leave the sample's own graph for a later backward.

https://github.com/pytorch/pytorch/issues/91542
"""

import torch

BACKWARD = False
CALLS = ["grad"]

actor, critic = torch.nn.Linear(2, 3), torch.nn.Linear(3, 1)


def fn(noise):
    sample = actor(noise).tanh()
    critic(sample.detach()).square().sum().backward()
    critic(sample).neg().sum().backward()
    return sample.detach()


def make_inputs():
    return (torch.randn(4, 2),)
