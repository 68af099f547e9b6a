"""Eager takes a view of an ordinary input inside an inference block."""

import torch

CALLS = ["grad"]


def fn(t):
    with torch.inference_mode():
        return t.view(2, 2) * 2


def make_inputs():
    return (torch.arange(4.0),)
