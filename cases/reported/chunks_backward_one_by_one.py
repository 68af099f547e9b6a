"""Each chunk of an input must allow a backward of its own, since nothing was saved.

https://github.com/pytorch/pytorch/issues/118739
"""

import torch


def fn(x):
    return x.split(2)


def history(fn):
    x = torch.randn(6, requires_grad=True)
    for piece in fn(x):
        piece.square().sum().backward()
    return x.grad
