"""The process that repros are forked from. It has imported torch, and has done nothing else.

Importing torch and its compilers is nine tenths of the time of a repro.
"""

import contextlib
import functools
import gc
import importlib
import importlib.machinery
import os
import runpy
import sys
from collections.abc import Callable
from types import ModuleType

from gradharness.core.task import RunScript, from_json
from gradharness.worker.process import forking
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.lifetime import bind_to_parent
from gradharness.worker.process.script import run_script

_COMPILERS = (
    *("torch._dynamo", "torch._dynamo.backends.debugging", "torch._functorch.aot_autograd"),
    *("torch.export._trace", "torch.distributed.tensor", "torch._inductor.compile_fx", "networkx"),
)


class _HeldBack:
    """The modules that `import torch` does not give, hidden until a script imports any of them.

    So a script that lacks an import fails here, as it would in a new interpreter.
    """

    def __init__(self) -> None:
        importlib.import_module("torch")
        plain = set(sys.modules)
        for name in _COMPILERS:
            with contextlib.suppress(ImportError):  # not every build has each
                importlib.import_module(name)
        added = [name for name in sys.modules if name.startswith("torch.") and name not in plain]
        self._modules = {name: sys.modules.pop(name) for name in added}
        places = ((*name.rpartition(".")[::2], module) for name, module in self._modules.items())
        self._attributes = [
            (vars(sys.modules[package]), name, vars(sys.modules[package]).pop(name))
            for package, name, module in places
            if package in plain and vars(sys.modules[package]).get(name) is module
        ]

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in self._modules else None  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        """The default will do, since an import gives what `sys.modules` holds in the end."""

    def exec_module(self, _: ModuleType) -> None:
        sys.meta_path.remove(self)
        sys.modules.update(self._modules)
        for namespace, name, module in self._attributes:
            namespace[name] = module


def main(descriptor: str) -> None:
    bind_to_parent()
    gc.disable()
    sys.meta_path.insert(0, _HeldBack())
    gc.freeze()
    gc.enable()
    _serve(Channel(int(descriptor)))


def _serve(channel: Channel) -> None:
    while received := channel.receive():
        request, descriptors = received
        match request["do"]:
            case "fork":
                channel.send(pid=forking.fork(_serve, channel, *descriptors))
            case "reap":
                channel.send(code=forking.reap(request["pid"]))
            case "task":
                script = from_json(request["task"])
                assert isinstance(script, RunScript)
                channel.send(outcome=run_script(script, _in_fork))


def _in_fork(arguments: list[str], output: int) -> Callable[[], int]:
    if pid := os.fork():
        return functools.partial(forking.reap, pid)
    status = 1
    try:
        bind_to_parent()
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            os.dup2(output, number)
            stream.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
        sys.argv = arguments
        status = _run(arguments[0])
    except SystemExit as ended:
        if isinstance(ended.code, int | None):
            status = ended.code or 0
        else:
            print(ended.code, file=sys.stderr)
    finally:
        os._exit(status)


def _run(file: str) -> int:
    try:
        runpy.run_path(file, run_name="__main__")
    except SystemExit:
        raise
    except BaseException as error:  # noqa: BLE001 - as the interpreter would end
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0
