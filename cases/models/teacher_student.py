"""A distillation step, made by a closure. Only the student may get gradients."""

import torch
from torch.nn.functional import kl_div


def distillation(teacher, student, temperature=2.0):
    def step(x):
        with torch.no_grad():
            target = (teacher(x) / temperature).softmax(-1)
        return kl_div((student(x) / temperature).log_softmax(-1), target, reduction="batchmean")

    return step


teacher = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
fn = distillation(teacher, torch.nn.Linear(4, 3))


def make_inputs():
    return (torch.randn(5, 4),)
