"""The request loop that every worker runs.

The first process imports torch. It forks one warmed parent for each runner, and those fork the
children that evaluate cases. Where fork is unsafe, one process plays all three parts.
"""

import gc
import os
import platform
import traceback
from typing import Any

import torch

from gradharness.core.case import Case, Origin
from gradharness.worker import runners
from gradharness.worker.compare.build import Job
from gradharness.worker.observe import gpu
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.evaluate import NeedsCleanProcess, evaluate
from gradharness.worker.process.lifetime import bind_to_parent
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
                channel.send(pid=_fork(channel, *descriptors))
            case "reap":
                _, status = os.waitpid(request["pid"], 0)
                channel.send(code=os.waitstatus_to_exitcode(status))
            case "evaluate":
                case = request.pop("case")
                case |= {"origin": Origin(case["origin"]), "omitted": tuple(case["omitted"])}
                job = Job(Case(**case), **request)
                try:
                    outcome, reusable = evaluate(job, channel)
                    if reusable:
                        gpu.release()
                    channel.send(outcome=outcome, reusable=reusable)
                except NeedsCleanProcess:
                    channel.send(outcome=None, reusable=False)


def _prepare(channel: Channel, runner: str, device: str, forks: bool) -> dict[str, Any]:
    problem = self_test(runner, device, forks, channel)
    if problem:
        return {"problem": problem}
    # Without this, the first collection in each child copies every page of the parent.
    gc.collect()
    gc.freeze()
    gpu.release()
    loaded = runners.load(runner)
    settings = switches.that_are_on(device)
    return {"versions": loaded.versions(), "shims": loaded.shims, "settings": settings}


def _fork(channel: Channel, requests: int, output: int) -> int:
    if pid := os.fork():
        os.close(requests)
        os.close(output)
        return pid
    try:
        # Its own group, so that whatever a case or compiler starts is killed with it.
        os.setsid()
        bind_to_parent()
        channel.socket.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        serve(Channel(requests))
    except BaseException:  # noqa: BLE001 - a child must never return into its parent's loop
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
