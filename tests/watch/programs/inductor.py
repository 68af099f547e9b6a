"""Random numbers on Inductor, with its own stream. Each docstring is the status to expect."""

import torch
from scenes import mlp, play, scene, train
from torch import nn
from torch._inductor.compile_fx import compile_fx
from torch.nn import functional


@scene
def dropout_and_noise():
    """agree"""
    model = mlp(nn.Dropout(0.3))

    def step(x):
        turned = functional.dropout(model(x + torch.randn_like(x)).T, 0.2).T
        half = functional.dropout(x.bfloat16().repeat(200, 1), 0.1).float().mean(0)
        return turned * torch.rand(4) + half

    return train(torch.compile(step), model)


@scene
def dropout_in_inference_mode():
    """agree"""
    # Long enough for some numbers to lie between the rate and the rate rounded to bfloat16.
    x = torch.ones(20_000, dtype=torch.bfloat16)
    with torch.inference_mode():
        return torch.compile(lambda x: functional.dropout(x, 0.3))(x).sum()


@scene
def a_wrong_rate():
    """mismatch"""

    def backend(graph, inputs):
        for node in graph.graph.find_nodes(op="call_function", target=functional.dropout):
            node.args = (node.args[0], 0.4, *node.args[2:])
        graph.recompile()
        return compile_fx(graph, inputs)

    return torch.compile(lambda x: functional.dropout(x, 0.3), backend=backend)(
        torch.ones(99)
    ).sum()


@scene
def seeds_beside_eagers_own_draws():
    """inconclusive"""
    step = torch.compile(lambda x: functional.dropout(x + x.new_empty(99).bernoulli_()))
    return step(torch.arange(99.0)).sum()


play()
