"""An update of one input must show in another that overlaps it, though none did in the first call.

https://github.com/pytorch/pytorch/issues/139789
"""

import torch

CALLS = ["grad", "grad"]


def fn(window, other):
    window.sub_(3)
    return window * other


def make_inputs(call):
    line = torch.linspace(1, 2, 5)
    return line[:3], line[1:4] if call else line[1:4].clone()
