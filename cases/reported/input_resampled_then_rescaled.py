"""Backward must work when an input is resampled and then rescaled in place by tracked values.

https://github.com/pytorch/pytorch/issues/185497
"""

import torch

CALLS = ["grad"]


def fn(signal, gain):
    preview = torch.nn.functional.interpolate(signal, size=3, mode="linear")
    signal.add_(1).div_(gain)
    return preview * 2, signal


def make_inputs():
    signal = torch.randn(1, 2, 6, requires_grad=True).clone()
    return signal, torch.tensor([[1.5], [2.5]], requires_grad=True)
