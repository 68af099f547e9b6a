"""An Embedding with max_norm rescales rows of its own weight, under no_grad, as it is read."""

import torch

fn = torch.nn.Embedding(10, 4, max_norm=1.0)


def make_inputs():
    return (torch.randint(10, (2, 3)),)
