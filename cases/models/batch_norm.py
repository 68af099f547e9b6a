"""BatchNorm writes its running statistics and its counter in every mode."""

import torch

fn = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3), torch.nn.ReLU())


def make_inputs():
    return (torch.randn(4, 2, 5, 5, requires_grad=True),)
