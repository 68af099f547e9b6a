"""An optimizer must run its closure with grad on, and step by the gradient that it leaves.

https://github.com/pytorch/pytorch/issues/116494
"""

import torch

weight = torch.nn.Parameter(torch.tensor([0.4, 1.1, -0.8]))
optimizer = torch.optim.SGD([weight], lr=0.1)


def fn(target):
    def closure():
        optimizer.zero_grad()
        loss = (weight - target).square().sum()
        loss.backward()
        return loss

    return optimizer.step(closure).detach()


def history(fn):
    for _ in range(2):
        fn(torch.ones(3))
    return weight.detach().clone()
