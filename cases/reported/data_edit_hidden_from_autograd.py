"""An in-place edit through data must be unseen by autograd, so backward uses the edited values.

https://github.com/pytorch/pytorch/pull/131403
"""

import torch


def fn(x):
    gate = x.sigmoid()
    gate.data.clamp_(max=0.6)
    return gate * 2


def make_inputs():
    return (torch.tensor([0.4, 1.1, -0.8], requires_grad=True),)
