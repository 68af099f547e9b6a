"""torch's spectral_norm updates its power-iteration vectors in place, under no_grad."""

import torch
from torch.nn.utils.parametrizations import spectral_norm

fn = spectral_norm(torch.nn.Linear(6, 4))


def make_inputs():
    return (torch.randn(3, 6, requires_grad=True),)
