"""A batch norm's update of its statistics must not raise their version counters.

https://github.com/pytorch/pytorch/issues/128198
"""

import torch

norm = torch.nn.BatchNorm1d(3)


def fn(batch):
    return norm(batch)


def history(fn):
    gain = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    pending = (gain * norm.running_var).sum()
    fn(torch.randn(5, 3))
    pending.backward()
    return gain.grad
