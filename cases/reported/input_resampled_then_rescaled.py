"""Backward must work when an input is resampled and then rescaled in place by tracked values.

https://github.com/pytorch/pytorch/issues/185497
"""

import torch

CALLS = ["grad"]


def fn(signal, centre, spread):
    coarse = torch.nn.functional.interpolate(signal[None, :, :4], size=2, mode="linear")
    signal.sub_(centre).div_(spread)
    return coarse, signal


def make_inputs():
    signal = torch.randn(1, 2, 6, requires_grad=True).clone()[0]
    centre = torch.tensor([[0.3], [-0.2]], requires_grad=True)
    return signal, centre, torch.tensor([[1.5], [2.5]], requires_grad=True)
