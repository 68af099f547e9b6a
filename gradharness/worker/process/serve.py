"""The request loop that every worker runs.

The first process imports torch. It forks one warmed parent for each runner, and those fork the
children that evaluate cases. Where fork is unsafe, one process plays all three parts.
"""

import contextlib
import gc
import platform
from typing import Any

import torch

from gradharness.core.task import Compare, Grow, ListParts, RunScript, Task, from_json
from gradharness.worker import runners
from gradharness.worker.compare.build import Job
from gradharness.worker.observe import gpu
from gradharness.worker.process import forking, kernels
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.eager_runs import EagerRuns
from gradharness.worker.process.evaluate import NeedsCleanProcess, evaluate
from gradharness.worker.process.preload import preload
from gradharness.worker.process.script import run_script
from gradharness.worker.process.selftest import self_test
from gradharness.worker.process.settings import configure
from gradharness.worker.setup import switches


def main(descriptor: str) -> None:
    configure()
    serve(Channel(int(descriptor)))


def serve(channel: Channel) -> None:
    while received := channel.receive():
        request, descriptors = received
        match request.pop("do"):
            case "describe":
                commit = str(torch.version.git_version).replace("Unknown", "")  # conda-forge's
                build = {"torch": str(torch.__version__), "commit": commit}
                channel.send(**build, python=platform.python_version())
            case "prepare":
                channel.send(**_prepare(channel, **request))
            case "preload":
                channel.send(harmless=preload(request["statements"]))
            case "gpus":
                channel.send(free=gpu.free_memory(request["only"]))
            case "fork":
                channel.send(pid=forking.fork(serve, channel, *descriptors))
            case "reap":
                channel.send(code=forking.reap(request["pid"]))
            case "task":
                channel.send(**_carry_out(channel, from_json(request.pop("task")), **request))


def _carry_out(
    channel: Channel, task: Task, eager: dict[str, str] | None, **job: Any
) -> dict[str, Any]:
    if isinstance(task, RunScript):
        return {"outcome": run_script(task), "reusable": True, "eager": {}}
    if isinstance(task, Grow):
        # Imported here, since the workers that run cases need none of it.
        from gradharness.worker.grow.programs import grow

        return {"outcome": grow(task), "reusable": True, "eager": {}}
    turned_off = task.turned_off if isinstance(task, Compare) else ()
    asked, runs = Job(task.case, **job, turned_off=turned_off), EagerRuns(eager, channel)
    # What is run again to be sure of it, and a user's own code, get torch's own build.
    is_batched = task.case.shares_process and not (asked.thorough or turned_off)
    try:
        with kernels.batched(channel) if is_batched else contextlib.nullcontext():
            outcome, reusable = evaluate(asked, channel, runs, isinstance(task, ListParts))
    except (NeedsCleanProcess, kernels.NeedsOwnBuild):
        return {"outcome": None, "reusable": False}
    if reusable:
        gpu.release()
    # Eager runs that were made after a compiler had spoilt the process are of no use to others.
    return {"outcome": outcome, "reusable": reusable, "eager": runs.made if reusable else {}}


def _prepare(channel: Channel, runner: str, device: str, forks: bool) -> dict[str, Any]:
    problem = self_test(runner, device, forks, channel)
    if problem:
        return {"problem": problem}
    loaded = runners.load(runner)
    # What the self-test left must go here. DDP's group would wait in a fork for threads it lacks.
    loaded.reset()
    # Without this, the first collection in each child copies every page of the parent.
    gc.collect()
    gc.freeze()
    gpu.release()
    settings = switches.that_are_on(device)
    return {"versions": loaded.versions(), "shims": loaded.shims, "settings": settings}
