"""The request loop that every worker runs.

The first process imports torch. It forks one warmed parent for each runner, and those fork the
children that evaluate cases. Where fork is unsafe, one process plays all three parts.
"""

import gc
import platform
from typing import Any

import torch

from gradharness.core.case import Case, Origin
from gradharness.worker import runners
from gradharness.worker.compare.build import Job
from gradharness.worker.observe import gpu
from gradharness.worker.process import forking
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.eager_runs import EagerRuns
from gradharness.worker.process.evaluate import NeedsCleanProcess, evaluate
from gradharness.worker.process.preload import preload
from gradharness.worker.process.selftest import self_test
from gradharness.worker.process.settings import configure
from gradharness.worker.state import switches


def main(descriptor: str) -> None:
    configure()
    serve(Channel(int(descriptor)))


def serve(channel: Channel) -> None:
    while received := channel.receive():
        request, descriptors = received
        match request.pop("do"):
            case "describe":
                channel.send(torch=str(torch.__version__), python=platform.python_version())
            case "prepare":
                channel.send(**_prepare(channel, **request))
            case "preload":
                channel.send(harmless=preload(request["statements"]))
            case "gpus":
                channel.send(free=gpu.free_memory())
            case "fork":
                channel.send(pid=forking.fork(serve, channel, *descriptors))
            case "reap":
                channel.send(code=forking.reap(request["pid"]))
            case "evaluate":
                case = request.pop("case")
                case |= {"origin": Origin(case["origin"]), "omitted": tuple(case["omitted"])}
                eager = EagerRuns(request.pop("eager"), channel)
                job = Job(Case(**case), **request)
                try:
                    outcome, reusable = evaluate(job, channel, eager)
                    if reusable:
                        gpu.release()
                    # Those made after a compiler has spoilt the process are of no use to others.
                    made = eager.made if reusable else {}
                    channel.send(outcome=outcome, reusable=reusable, eager=made)
                except NeedsCleanProcess:
                    channel.send(outcome=None, reusable=False)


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
