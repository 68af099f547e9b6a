"""A generator's body must run at next(), under the mode in force there.

https://github.com/pytorch/pytorch/issues/93737
"""

import torch

CALLS = ["grad"]


def produce(t):
    yield t * 2


def fn(t):
    pending = produce(t)
    with torch.no_grad():
        item = next(pending)
    return item  # noqa: RET504


def make_inputs():
    return (torch.tensor([1.0, 2.0], requires_grad=True),)
