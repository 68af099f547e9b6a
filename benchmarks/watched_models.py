"""The models suite through `watch`: each model trains for 33 steps, and faults begin at step 20.

The hooks, the checks and the log are `watch`'s own. But many programs share a process and dynamo's
graphs, as in `models.py`, and no report is written.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import tempfile
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO
from unittest import mock

import torch

from benchmarks import models
from gradharness.collect import watched
from gradharness.core import conventions, watch_log
from gradharness.core.result import Outcome
from gradharness.watch import hooks, log
from gradharness.worker.setup.load import LoadedCase
from gradharness.worker.state import modes
from gradharness.worker.state.snapshot import leaves
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import WatchedState

STEPS, FIRST_FAULTY_STEP = 33, 20
_RATE = 0.01

now = types.SimpleNamespace(step=0)


@functools.cache
def _folder() -> Path:
    folder = tempfile.TemporaryDirectory()
    _folder.kept = folder
    orders = {"folder": folder.name, "saves": False}
    os.environ[conventions.WATCH_VARIABLE] = json.dumps(orders)
    hooks.install()
    log.say = lambda _: None
    # An optimizer, or a class that the case defines, is new to dynamo at each load.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    return Path(folder.name)


def trained(model: models.Model, backend: str | Callable, seed: int = 0) -> Outcome:
    """What `watch` says of one training run."""
    for _ in _training(model, backend, seed):
        pass
    return _outcome()


def with_each_fault(
    model: models.Model, backend: Callable, planted: types.SimpleNamespace, names: list[str | None]
) -> Iterator[tuple[Outcome, dict[str, object]]]:
    """And all that the program could see from the fault's start on.

    The steps before that are the same for every fault, so they are made once, and a fork goes on.
    """
    training = _training(model, backend, 0)
    next(name for name, _ in training if now.step == FIRST_FAULTY_STEP)
    so_far = {file: file.read_bytes() for file in _folder().glob("*/*")}
    context, pid = multiprocessing.get_context("fork"), os.getpid()

    def go_on(name: str | None, answer: IO[bytes]) -> None:
        planted.name = name
        with mock.patch.object(os, "getpid", return_value=pid):  # or its schedule would start anew
            seen = dict(training)
        torch.save((_outcome(), seen), answer)
        answer.flush()

    for name in names:
        with tempfile.TemporaryFile() as answer:
            (fork := context.Process(target=go_on, args=(name, answer))).start()
            fork.join()
            answer.seek(0)
            yield torch.load(answer, weights_only=False)
        for file, contents in so_far.items():
            with file.open("r+b") as opened:  # not emptied first, since the counts are mapped
                opened.write(contents)
                opened.truncate()


def _outcome() -> Outcome:
    (found,) = watched.read(_folder())
    return found.result.outcome


def _training(
    model: models.Model, backend: str | Callable, seed: int
) -> Iterator[tuple[str, object]]:
    """Under each of the case's modes in turn. It gives all that the program could see."""
    for file in _folder().glob(f"*/{watch_log.LOG_NAME}"):
        file.unlink()
    models.leave_autocast()
    model.case.new_module().SEED = seed
    case = LoadedCase(model.case, "cpu")
    step = torch.compile(lambda *args, **kwargs: case.fn(*args, **kwargs), backend=backend)
    for now.step in range(STEPS):
        yield f"the start of step {now.step}", None
        for at, mode in enumerate(dict.fromkeys(case.options.calls)):
            name, inputs = f"step {now.step} ({mode})", case.inputs(now.step * 3 + at)
            with warnings.catch_warnings(action="ignore"):
                try:
                    yield from _one_call(case, step, inputs, mode, name)
                except RuntimeError as error:
                    yield f"the error of {name}", str(error)
                    models.leave_autocast()


def _one_call(case, step, inputs, mode: str, name: str) -> Iterator[tuple[str, object]]:
    tensors = WatchedState.of(case.fn, inputs).tensors
    versions = {p.name: t._version for p, t in tensors.items() if not t.is_inference()}
    with modes.ambient(mode):
        output = step(*inputs.args, **inputs.kwargs)
        yield f"the modes after {name}", modes.modes()
    outputs = [(p, t) for p, t in leaves(Place("output", ""), output) if torch.is_tensor(t)]
    tracked = [t for _, t in outputs if t.requires_grad and case.options.backward]
    generator = torch.Generator().manual_seed(now.step)
    weights = (torch.randn(t.shape[::-1], generator=generator).to(t).T for t in tracked)
    torch.autograd.backward(tracked, list(weights))
    tensors = WatchedState.of(case.fn, inputs).tensors
    for place, t in (*outputs, *tensors.items()):
        written = not t.is_inference() and t._version > versions.get(place.name, t._version)
        flags = t.dtype, t.requires_grad, t.is_inference(), written
        yield f"the flags of {place.name} in {name}", flags
        yield f"{place.name} in {name}", t.detach().clone()
        yield f"the gradient of {place.name} in {name}", t.grad if t.is_leaf else None
    trained_ones = [t for t in tensors.values() if t.is_leaf and t.grad is not None]
    for t in trained_ones if tracked else ():
        # A step of one size whatever the gradient's, so that no fault makes the run diverge.
        with contextlib.suppress(AttributeError):  # under a second name, it has had its step
            direction = (t.grad / (t.grad.norm() + 1e-6)).nan_to_num(0, 0, 0)
            t.data.sub_(direction.to(t.dtype), alpha=_RATE)
            t.grad = None
