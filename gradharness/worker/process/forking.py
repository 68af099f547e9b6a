"""Forks a child that takes its own requests from the controller."""

import os
import traceback
from collections.abc import Callable

from gradharness.worker.process.channel import Channel
from gradharness.worker.process.lifetime import bind_to_parent


def fork(serve: Callable[[Channel], None], channel: Channel, requests: int, output: int) -> int:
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


def reap(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
