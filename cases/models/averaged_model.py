"""AveragedModel keeps a moving average of a model, by in-place updates under no_grad."""

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

model = torch.nn.Linear(4, 3)
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))


def fn(x):
    average.update_parameters(model)
    return model(x) - average(x).detach()


def make_inputs():
    # As training would, so that there is something to average.
    with torch.no_grad():
        model.weight += torch.randn(3, 4) * 0.1
    return (torch.randn(2, 4),)
