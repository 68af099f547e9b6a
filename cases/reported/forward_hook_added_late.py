"""A forward hook that is added after the first call must take effect, here by cutting the tape.

https://github.com/pytorch/pytorch/issues/117758
"""

import torch

encoder, head = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)


def fn(x):
    return head(encoder(x))


def history(fn):
    x = torch.randn(2, 3)
    fn(x)
    with encoder.register_forward_hook(lambda module, args, out: out.detach()):
        fn(x).sum().backward()
    return encoder.weight.grad, head.weight.grad
