"""A module must be able to update its own parameter under no_grad.

https://github.com/pytorch/pytorch/issues/159623
"""

import torch

CALLS = ["grad", "grad"]


class Decaying(torch.nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            self.bias.mul_(0.9)
        return super().forward(x)


fn = Decaying(3, 2)


def make_inputs():
    return (torch.randn(4, 3),)
