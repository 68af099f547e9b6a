"""Gradients must follow parameters that are frozen and unfrozen between calls.

https://github.com/pytorch/pytorch/issues/139476
"""

import itertools

import torch

CALLS = ["grad", "grad", "grad"]

fn = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
trainable = itertools.cycle([False, True])


def make_inputs():
    fn[1].requires_grad_(next(trainable))
    return (torch.ones(2),)
