"""Eager raises on the bad index and leaves grad mode on afterwards."""

import torch

CALLS = ["grad"]


def fn(t, where):
    with torch.no_grad():
        return torch.gather(t, 0, where)


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([7]))
