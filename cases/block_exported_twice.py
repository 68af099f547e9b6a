"""An exported no_grad block must survive a second export.

Up to torch 2.8 the second export adds an empty submodule, which breaks save and load.
"""

import torch

CALLS = ["grad"]


def fn(x):
    student = x.sin()
    with torch.no_grad():
        teacher = student.cos()
    return student * teacher


def make_inputs():
    return (torch.tensor([0.5, 1.0, 2.0], requires_grad=True),)
