"""A bag with max_norm must rescale its weight in place, unseen by autograd.

https://github.com/pytorch/pytorch/issues/95167
"""

import torch

CALLS = ["grad", "grad"]

fn = torch.nn.EmbeddingBag(5, 3, max_norm=0.6, mode="sum")


def make_inputs():
    return (torch.tensor([[0, 3], [4, 3]]),)
