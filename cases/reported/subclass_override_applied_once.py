"""A subclass's __torch_function__ must act once on an operator, in its result and its gradient.

https://github.com/pytorch/pytorch/issues/176679
"""

import torch

CALLS = ["grad"]


class Damped(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs or {})
        return result / 4 if func is torch.sub else result


def fn(x, y):
    return torch.sub(x, y)


def make_inputs():
    x = torch.tensor([0.4, 1.1, -0.8], requires_grad=True)
    return x.as_subclass(Damped), torch.randn(3).as_subclass(Damped)
