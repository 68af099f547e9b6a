"""An update of an untracked input must make a pending backward that saved it refuse to run.

https://github.com/pytorch/pytorch/pull/131665
"""

import torch


def fn(scale):
    scale.add_(2)


def history(fn):
    x, scale = torch.randn(3, requires_grad=True), torch.randn(3)
    pending = (x * scale).sum()
    fn(scale)
    try:
        pending.backward()
    except RuntimeError:
        return "refused", scale
    return "ran", scale
