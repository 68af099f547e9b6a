"""A narrow ResNet from timm, in training mode."""

import torch
from timm.models.resnet import BasicBlock, ResNet

# By default each block's last norm starts at zero, and with it most of the gradients.
fn = ResNet(BasicBlock, (1, 1, 1, 1), num_classes=4, channels=(8, 8, 8, 8), zero_init_last=False)


def make_inputs():
    return (torch.randn(4, 3, 64, 64),)
