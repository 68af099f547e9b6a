"""A function decorated with no_grad must see grad mode off. Thunder 0.2.6 sees it on."""

import torch

CALLS = ["grad"]


@torch.no_grad()
def fn(logits):
    return logits.softmax(-1), torch.is_grad_enabled()


def make_inputs():
    return (torch.tensor([0.5, 1.0, 2.0], requires_grad=True),)
