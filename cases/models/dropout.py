"""Dropout in training mode, where a compiler may draw other numbers than eager."""

import torch

fn = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.5), torch.nn.Linear(16, 4))


def make_inputs():
    return (torch.randn(4, 8, requires_grad=True),)
