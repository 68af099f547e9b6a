"""Wrongly compiled code. Each docstring is a symptom to expect, its first call, and the scope."""

import contextlib
import itertools
import os

import torch
from scenes import mlp, play, scene, train
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def changing(change, start=0):
    """A backend whose graphs have their results changed, from that run of theirs on."""

    def backend(graph, _):
        runs = itertools.count()
        return lambda *args: [*map(change, graph(*args))] if next(runs) >= start else graph(*args)

    return backend


def negate_gradient(t):
    return 2 * t.detach() - t


class Failing(torch.autograd.Function):
    @staticmethod
    def forward(_, t):
        return t.clone()

    @staticmethod
    def backward(_, gradient):
        raise RuntimeError("a kernel is missing")


@scene
def weights_that_go_stale():
    """value:wrong 1 call"""

    def backend(graph, inputs):
        kept = [t.detach().clone() if isinstance(t, nn.Parameter) else None for t in inputs]
        pairs = lambda args: zip(args, kept, strict=True)  # noqa: E731
        return lambda *args: graph(
            *(a if k is None else a - a.detach() + k for a, k in pairs(args))
        )

    model = mlp()
    return train(torch.compile(lambda x: model(x), backend=backend), model)


@scene
def gradients_from_step_twenty():
    """gradient:wrong 31 call"""
    model = mlp()
    step = torch.compile(lambda x: model(x), backend=changing(negate_gradient, 20))
    return train(step, model, 33)


@scene
def gradients_of_a_function_with_a_penalty():
    """gradient:wrong 0 call"""

    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _, t: t.clone())
        backward = staticmethod(lambda _, gradient: 2 * gradient)

    def backend(graph, inputs):
        """Only the second graph, so that the function's own backward is right."""
        is_last = "square" in graph.code
        return changing(Doubled.apply)(graph, inputs) if is_last else graph

    def penalised(x):
        (slope,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        return slope.square().sum()

    step = torch.compile(penalised, backend=backend)
    return [step(torch.ones(3, requires_grad=True)).backward() for _ in range(2)]


@scene
def a_lost_gradient_that_is_zero_at_first():
    """gradient:wrong 1 call"""

    def backend(graph, _):
        return lambda *args: graph(*(a.detach() + 0 * a if a.shape == (8, 4) else a for a in args))

    nn.init.zeros_((model := mlp())[2].weight)
    return train(torch.compile(lambda x: model(x) - x, backend=backend), model)


@scene
def a_graph_for_a_new_length():
    """value:wrong 5 graphs"""

    def backend(graph, inputs):
        is_dynamic = any(isinstance(value, torch.SymInt) for value in inputs)
        return changing(torch.neg)(graph, inputs) if is_dynamic else graph

    step = torch.compile(lambda x: x.sin(), backend=backend)
    return [step(torch.ones(size)).sum() for size in (3, 3, 3, 3, 3, 4, 5)]


@scene
def a_nan_between_checks():
    """value:wrong 10 call"""
    step = torch.compile(lambda x: x + 1, backend=changing(lambda t: t * t.exp() / t.exp()))
    return [step(torch.full([3], 500.0 if turn == 10 else 1.0)) for turn in range(12)][10]


@scene
def an_error_between_checks():
    """exception:raises:ZeroDivisionError 5 call"""
    step = torch.compile(lambda x: x + 1, backend=changing(lambda t: 1 / 0, 5))
    for _ in range(7):
        with contextlib.suppress(ZeroDivisionError):
            step(torch.ones(2))


@scene
def an_error_in_backward():
    """exception:backward_raises:RuntimeError 0 call"""
    with contextlib.suppress(RuntimeError):
        x = torch.ones(2, requires_grad=True)
        torch.compile(lambda x: x + 1, backend=changing(Failing.apply))(x).sum().backward()


@scene
def an_error_that_only_eager_raises():
    """exception:accepts 0 call"""
    step = torch.compile(lambda x, at: x[at], backend=lambda *_: lambda x, _: [x[:1]])
    return step(torch.ones(2), torch.tensor([7]))


@scene
def a_mode_that_leaks():
    """mode_after:grad_leaked 0 call"""

    def leak(t):
        torch.set_grad_enabled(False)
        return t

    with torch.enable_grad():
        return torch.compile(lambda x: x + 1, backend=changing(leak))(torch.ones(2))


@scene
def statistics_that_are_not_updated():
    """mutation:wrong 0 call"""

    def backend(graph, _):
        return lambda *args: graph(*(a if a.requires_grad else a.clone() for a in args))

    model = mlp(nn.BatchNorm1d(8))
    return train(torch.compile(lambda x: model(x), backend=backend), model)


@scene
def an_optimizer_that_keeps_its_first_rate():
    """mutation:wrong 1 call"""

    def backend(graph, inputs):
        names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
        kept = {at: inputs[at].clone() for at, name in enumerate(names) if "_lr_" in name}
        return lambda *args: graph(*(kept.get(at, value) for at, value in enumerate(args)))

    optimizer = torch.optim.Adam((model := mlp()).parameters(), torch.tensor(0.01))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = torch.compile(optimizer.step, backend=backend)
    for _ in range(2):
        model(torch.ones(4)).sum().backward()
        step()
        scheduler.step()


@scene
def a_version_counter_that_is_kept():
    """mutation:version 0 call"""
    backend = lambda graph, _: lambda *args: graph(*(a.data for a in args))  # noqa: E731
    torch.compile(lambda x: torch._foreach_add_([x], 1), backend=backend)(torch.ones(2))


@scene
def behind_a_file():
    """gradient:wrong 0 graphs"""
    model = mlp()
    with open(os.devnull, "w") as file:

        def step(x):
            file.write("a line")
            return model(x)

        return train(torch.compile(step, backend=changing(negate_gradient)), model)


@scene
def under_a_checkpoint():
    """gradient:wrong 0 call"""
    model = mlp(nn.Dropout(0.2))
    block = torch.compile(lambda x: model(x), backend=changing(negate_gradient))
    return train(lambda x: checkpoint(block, x, use_reentrant=False), model)


@scene
def under_a_reentrant_checkpoint():
    """gradient:wrong 0 call"""
    model = mlp(nn.Dropout(0.2))
    block = torch.compile(lambda x: model(x), backend=changing(negate_gradient))
    return train(lambda x: checkpoint(block, x.requires_grad_(), use_reentrant=True), model)


@scene
def only_in_the_gradient_of_an_input():
    """gradient:wrong 0 call"""
    step = torch.compile(lambda x: x.sin(), backend=changing(negate_gradient))
    x = torch.ones(3, requires_grad=True)
    return torch.autograd.grad(step(x * 2).sum(), x)


@scene
def dropout_that_is_left_out():
    """value:wrong 0 call"""
    step = torch.compile(lambda x: functional.dropout(x), backend=lambda *_: lambda x: [x * 1])
    return step(torch.ones(40))


@scene
def beside_a_timer():
    """value:wrong 0 graphs"""
    import time

    times = []

    def step(x):
        times.append(time.perf_counter_ns())
        return x.sin()

    return torch.compile(step, backend=changing(torch.neg))(torch.ones(3))


@scene
def a_hook_that_a_shared_graph_lacks():
    """requires_grad:gained 0 call"""
    student, teacher = mlp(), mlp()
    teacher[2].register_forward_hook(lambda _, __, output: output.detach())
    call = lambda model, x: model(x)  # noqa: E731
    for model in (student, teacher):
        model.forward = lambda x, model=model: call(model[2], x)
    step = torch.compile(call, backend="eager")
    step(student, torch.ones(8))
    return torch.compile(call, backend="eager")(teacher, torch.ones(8)).requires_grad


library = torch.library.Library("faulty", "DEF")
library.define("halve(Tensor x) -> ()")
library.impl("halve", lambda x: (x.mul_(0.5), None)[1], "CPU")
torch.library.register_fake("faulty::halve", lambda x: None, lib=library)


@scene
def an_operator_that_hides_its_write():
    """mutation:wrong 0 call"""

    def step(x):
        torch.ops.faulty.halve(x)
        return x + 1

    return torch.compile(step, backend="aot_eager")(x := torch.randn(8)), x


@scene
def an_export_that_is_never_called():
    """requires_grad:gained 0 call"""

    class Frozen(nn.Linear):
        def forward(self, x):
            with torch.inference_mode():
                return super().forward(x)

    torch.export.export(Frozen(2, 2), (torch.ones(2),))


play()
