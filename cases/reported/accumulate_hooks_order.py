"""Post-accumulate hooks must fire in backward's order, the last used leaf first.

https://github.com/pytorch/pytorch/pull/186007
"""

import torch


def fn(a, b):
    return a.sin() * b


def history(fn):
    order = []
    a, b = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    a.register_post_accumulate_grad_hook(lambda _: order.append("a"))
    b.register_post_accumulate_grad_hook(lambda _: order.append("b"))
    fn(a, b).sum().backward()
    return order
