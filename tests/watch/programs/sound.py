"""Rightly compiled code that a second run could disturb. Each docstring is the scope to expect."""

import abc
import collections
import contextlib
import dataclasses
import functools
import importlib
import itertools
import logging
import os
import queue
import random
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scenes
import torch
from scenes import mlp, play, scene, train
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
AOT = {"backend": "aot_eager"}
STEPS, LOG, TEACHER = 0, [], nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).requires_grad_(False)
REGISTERED, KERNEL_CALLS = [], collections.Counter()
TRACKER = """
TOTAL = 0
class Run:
    def __init__(self):
        self.rows = []
    def log(self, row):
        self.rows.append(row)
class Meter:
    ticks = 0
    def tick(self):
        global TOTAL
        TOTAL += 1
        type(self).ticks += 1
log = (run := Run()).log
"""


class Registered(nn.Module, abc.ABC):
    def __init_subclass__(cls):
        REGISTERED.append(cls.__name__)

    def forward(self, x):
        return x * 2


class Counting(Registered):
    calls = 0

    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(4, 4), collections.deque(maxlen=2)

    def forward(self, x):
        global STEPS
        STEPS += 1
        type(self).calls += 1
        scenes.touched = getattr(scenes, "touched", 0) + 1
        LOG.append(STEPS)
        self.seen.append(x.detach().sum())
        return self.layer(super().forward(x)) + TEACHER(x)


@scene
def globals_and_class_attributes():
    """call"""
    scenes.touched, model = 0, Counting()
    shown = train(torch.compile(model, **AOT), model)
    state = TEACHER[1].running_mean.tolist(), list(model.seen)
    return shown, state, STEPS, LOG, Counting.calls, scenes.touched, REGISTERED


@scene
def closures_and_records():
    """call"""

    class Pair(NamedTuple):
        scale: float
        shift: torch.Tensor

    @dataclasses.dataclass(frozen=True, slots=True)
    class Config:
        pair: Pair

    @functools.cache
    def table(size):
        return torch.arange(size)

    model, count, config = mlp(), 0, Config(Pair(2.0, torch.ones(4)))

    def step(x, extra):
        nonlocal count
        count += 1
        return model(x) * config.pair.scale + config.pair.shift + table(4) + extra

    return train(torch.compile(functools.partial(step, extra=1), **AOT), model), count


@scene
def prints_logs_and_warnings():
    """call"""
    (logger := logging.getLogger("loud")).addHandler(logging.StreamHandler(sys.stdout))
    warnings.showwarning = lambda message, *_: print("SHOWN warning", message)
    model = mlp()

    def step(x):
        print("SHOWN print")
        logger.warning("SHOWN log")
        return model(x)

    watched = torch.compile(step, **AOT)
    for _ in range(3):
        warnings.warn("once for this line", stacklevel=1)
        watched(torch.ones(4)).sum().backward()


@scene
def a_file_that_is_open():
    """graphs"""
    model = mlp()
    with tempfile.TemporaryFile("w+") as file:

        def step(x):
            file.write("line;")
            return model(x)

        shown = train(torch.compile(step, **AOT), model)
        file.seek(0)
        return shown, file.read()


@scene
def files_by_name_even_in_handlers():
    """graphs"""
    model = mlp()
    with tempfile.TemporaryDirectory() as folder:

        def note():
            try:
                with open(f"{folder}/log", "a") as file:
                    file.write("tried;")
            except BaseException:  # noqa: BLE001
                os.mkdir(f"{folder}/caught")
            finally:
                os.mkdir(f"{folder}/{len(os.listdir(folder))}")

        def step(x):
            note()
            return model(x)

        return train(torch.compile(step, **AOT), model), sorted(os.listdir(folder))


@scene
def a_checkpoint_file():
    """graphs"""
    model = mlp()
    with tempfile.TemporaryDirectory() as folder:

        @torch.compiler.disable
        def save(x):
            torch.save(x, f"{folder}/{time.monotonic_ns()}")

        def step(x):
            save(x)
            return model(x)

        return train(torch.compile(step, **AOT), model), len(os.listdir(folder))


@scene
def an_iterator():
    """graphs"""
    model, scales = mlp(), (torch.tensor(float(n)) for n in itertools.count(1))
    return train(torch.compile(lambda x: model(x) * next(scales), **AOT), model), next(scales)


@scene
def a_queue():
    """graphs"""
    model, sent = mlp(), queue.Queue()

    def step(x):
        sent.put(1)
        return model(x)

    return train(torch.compile(step, **AOT), model), sent.qsize()


@scene
def a_lock_that_is_not_used():
    """call"""
    (model := mlp()).lock = threading.Lock()
    model.compile(**AOT)
    return train(torch.compile(lambda x: model(x), **AOT), model)


@scene
def a_timer():
    """call"""
    model, times = mlp(), []

    def step(x):
        times.append(time.perf_counter_ns())
        return model(x)

    return train(torch.compile(step, **AOT), model), len(times)


@scene
def every_random_generator():
    """call"""
    model, own, numpys = mlp(nn.Dropout()), torch.Generator(), np.random.default_rng(0)
    random.seed(0)
    np.random.seed(0)

    @torch.compiler.disable
    def draw():
        return torch.tensor(random.random() + np.random.rand() + numpys.random())

    def step(x):
        return model(x) * draw() + torch.randn(4, generator=own)

    shown = train(torch.compile(step, **AOT), model)
    return shown, draw(), torch.randn(1, generator=own)


@scene
def a_thread_that_draws_meanwhile():
    """call"""
    model, drawn, done, x = mlp(), [], threading.Event(), torch.ones(5, 4)
    np.random.seed(0)

    def load():
        while not done.wait(0.001):
            drawn.append(np.random.rand())

    (loader := threading.Thread(target=load)).start()
    step = torch.compile(lambda x: model(x), **AOT)
    for _ in range(4):
        step(x).sum().backward()
    done.set()
    loader.join()
    np.random.seed(0)
    return drawn == np.random.rand(len(drawn)).tolist()


@scene
def a_step_with_its_own_backward_and_optimizer():
    """call"""
    model, losses = mlp(nn.BatchNorm1d(8), nn.Dropout(0.2)), []
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)

    @torch.compile(**AOT)
    def step(x):
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return loss

    for _ in range(2):
        losses.append(step(torch.randn(5, 4)).item())
        scheduler.step()
    return losses, model[0].weight.sum().item()


@scene
def under_checkpoints():
    """call"""
    model = mlp(nn.Dropout(0.2))
    block = torch.compile(lambda x: model(x), **AOT)
    return train(lambda x: checkpoint(block, x, use_reentrant=False), model)


@scene
def under_reentrant_checkpoints():
    """call"""
    model = mlp(nn.Dropout(0.2))
    block = torch.compile(lambda x: model(x), **AOT)
    return train(lambda x: checkpoint(block, x.requires_grad_(), use_reentrant=True), model)


@scene
def with_a_checkpoint_inside():
    """call"""
    model = mlp(nn.Dropout(0.2))
    return train(torch.compile(lambda x: checkpoint(model, x, use_reentrant=False), **AOT), model)


@scene
def one_result_feeds_another_across_a_break():
    """call"""
    model = mlp()

    @torch.compile(**AOT)
    def both(x):
        logits = model(x)
        torch._dynamo.graph_break()
        return logits, logits.logsumexp(1)

    return train(lambda x: sum(result.sin().sum() for result in both(x)), model)


@scene
def shared_weights_accumulation_and_hooks():
    """call"""
    model, heard = mlp(), []
    model[0].weight.register_hook(lambda gradient: heard.append(1) or gradient * 2)
    model[0].bias.register_post_accumulate_grad_hook(lambda _: heard.append(2))
    block = torch.compile(lambda x: model(x), backend="eager")
    for _ in range(2):
        (output := block(block(model(torch.randn(5, 4))))).register_hook(torch.neg)
        output.mul_(3).square().sum().backward()
    return model[0].weight.grad.tolist(), heard


@scene
def an_auxiliary_loss_and_an_input_that_is_updated():
    """call"""
    model, before = mlp(), nn.Linear(4, 4)

    @torch.compile(**AOT)
    def step(x):
        model.penalty = (y := model(x.relu_())).abs().mean()
        return y

    return train(lambda x: step(h := before(x)) + h + model.penalty, model)


@scene
def gradients_of_the_input_first():
    """call"""
    model = mlp()
    step = torch.compile(lambda x: model(x), **AOT)

    def twice(x):
        (slope,) = torch.autograd.grad((y := step(x.requires_grad_())).sum(), x, retain_graph=True)
        return y * slope

    return train(twice, model)


@scene
def under_autocast_with_its_cache():
    """call"""
    model = mlp()
    step = torch.compile(lambda x: model(x), **AOT)

    def mixed(x):
        with torch.autocast("cpu"):
            return (model(x) + step(x) + model(x * 2)).float()

    return train(mixed, model)


@scene
def under_hooks_that_count_saved_tensors():
    """call"""
    model, packed = mlp(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: packed.append(1) or t, lambda t: t):
        return train(torch.compile(lambda x: model(x), **AOT), model), len(packed)


@scene
def views_of_one_buffer_in_inference():
    """call"""
    data = torch.arange(4000.0)
    step = torch.compile(lambda a, b: a.add_(1) + b, **AOT)
    with torch.inference_mode():
        return step(data[1000:1008], data[1004:1012]), data.sum()


@scene
def lazy_sparse_and_parametrized():
    """call"""
    layers = nn.Embedding(9, 4, sparse=True), nn.LazyLinear(4)
    model = nn.Sequential(*layers, nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)))
    return train(torch.compile(lambda x: model(x.abs().long()), backend="eager"), model)


@torch.library.custom_op("sound::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    KERNEL_CALLS["noted"] += 1
    return torch.from_numpy(np.sin(x.numpy(force=True)))


noted.register_fake(torch.empty_like)
noted.register_autograd(lambda _, gradient: gradient)


@scene
def an_operator_that_counts_its_calls():
    """call"""
    model = mlp()
    return train(torch.compile(lambda x: noted(model(x)), **AOT), model), KERNEL_CALLS


@scene
def a_package_that_keeps_count():
    """call"""
    with tempfile.TemporaryDirectory() as folder:
        (packages := Path(folder, "site-packages")).mkdir()
        (packages / "tracker.py").write_text(TRACKER)
        sys.path.append(str(packages))
        globals()["tracker"] = package = importlib.import_module("tracker")
        model, meter = mlp(), package.Meter()

        def step(x):
            tracker.log(1)  # noqa: F821
            meter.tick()
            return model(x)

        shown = train(torch.compile(step, **AOT), model)
        return shown, package.run.rows, package.Meter.ticks, package.TOTAL


@scene
def a_branch_that_eager_compiles():
    """graphs"""
    model = mlp()
    step = torch.compile(lambda x: torch.cond(x.sum() > 0, model, torch.sin, (x,)), **AOT)
    with torch.no_grad():
        return [step(torch.randn(5, 4)).sum().item() for _ in range(2)]


@scene
def an_error_on_both_sides():
    """call"""
    step = torch.compile(lambda x, y: x @ y, **AOT)
    step(torch.ones(2, 2), torch.ones(2, 2))
    with contextlib.suppress(RuntimeError):
        step(torch.ones(2, 2), torch.ones(3, 2))


@scene
def masks_with_infinities():
    """call"""
    step = torch.compile(lambda x: x.masked_fill(x > 9, -torch.inf), **AOT)
    return [step(torch.full([3], float(n))) for n in range(12)][-1]


@scene
def an_export_that_is_trained():
    """call"""
    model = mlp(nn.BatchNorm1d(8), nn.Dropout())
    module = torch.export.export(model, (torch.randn(5, 4),)).module()
    model.eval()
    return train(module, module), model[1].running_mean.tolist()


@scene
def an_export_that_is_only_saved():
    """call"""
    torch.export.export(model := mlp(nn.BatchNorm1d(8), nn.Dropout()), (torch.randn(5, 4),))
    return model[1].running_mean.tolist(), model[0].weight.grad


play()
