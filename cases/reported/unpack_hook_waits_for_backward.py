"""The caller's unpack hook must not run before backward.

https://github.com/pytorch/pytorch/issues/113263
"""

import torch


def fn(x):
    return x.cos()


def history(fn):
    unpacked = []

    def unpack(saved):
        unpacked.append(True)
        return saved

    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        out = fn(x)
    early = len(unpacked)
    out.sum().backward()
    return early, x.grad
