"""A view of a parameter that is taken and updated with grad off must be returnable.

https://github.com/pytorch/pytorch/issues/113793
"""

import torch


def fn(p):
    with torch.no_grad():
        flat = p.view(-1)
        flat.add_(1)
    return flat


def history(fn):
    p = torch.ones(2, 2, requires_grad=True)
    fn(p)
    return p.detach()
