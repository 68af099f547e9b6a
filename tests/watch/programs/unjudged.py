"""Code of which nothing can be judged. Each docstring is the status, and a part of the reason."""

import contextlib
import resource

import psutil
import torch
from scenes import play, scene
from torch import distributed, nn
from torch.nn import functional


@scene
def a_module_that_makes_no_graph():
    """not_compiled: no call ran compiled code"""
    (layer := nn.Linear(2, 2)).compile(backend="eager")  # dynamo starts on no code of torch's own
    return layer(torch.ones(2))


@scene
def never_called():
    """unsupported: it was never called"""
    torch.compile(nn.ReLU())


@scene
def declined():
    """unsupported: the compiler declined it"""
    with contextlib.suppress(torch._dynamo.exc.Unsupported):
        torch.compile(lambda x: print(x), backend="eager", fullgraph=True)(torch.ones(1))


@scene
def other_random_numbers():
    """inconclusive: its random numbers cannot be shown to be eager's"""

    def backend(graph, _):
        return lambda x: (torch.rand(3), graph(x))[1]

    step = torch.compile(
        lambda x: functional.dropout(x, training=x.requires_grad) + 1, backend=backend
    )
    with torch.no_grad():
        step(torch.ones(40))
    return step(torch.ones(40, requires_grad=True)).sum()


@scene
def a_collective():
    """unsupported: it exchanges data with other ranks"""
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)

    def step(x):
        distributed.all_reduce(y := x * 2)
        return y

    shown = torch.compile(step, backend="aot_eager")(torch.ones(2))
    distributed.destroy_process_group()
    return shown


@scene
def too_large_for_eager():
    """unsupported: the check would not fit in memory"""
    fused = lambda *_: lambda x: [x.sum() ** 2]  # noqa: E731
    step = torch.compile(lambda x: (x[:, None] * x).sum(), backend=fused)
    return step(torch.ones(1_000_000))


@scene
def no_room_for_a_copy():
    """unsupported: the check would not fit in memory"""
    step, x = torch.compile(lambda x: x[:2] + 1, backend="eager"), torch.empty(1 << 28)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + x.nbytes, limits[1])
    )
    shown = step(x).shape
    resource.setrlimit(resource.RLIMIT_AS, limits)
    return shown


play()
