"""In eval mode TransformerEncoderLayer takes a fused path, but only while grad is off."""

import torch

fn = torch.nn.TransformerEncoderLayer(8, 2, dim_feedforward=16, batch_first=True).eval()


def make_inputs():
    return (torch.randn(2, 4, 8),)
