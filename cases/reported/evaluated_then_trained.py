"""A model first called with grad off must give its parameters gradients once grad is on.

https://github.com/pytorch/pytorch/issues/100977
"""

import torch

CALLS = ["no_grad", "grad"]

fn = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh())


def make_inputs():
    return (torch.randn(4, 3),)
