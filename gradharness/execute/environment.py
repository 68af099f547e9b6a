"""One Python with one torch, and the warmed parents that its workers come from."""

import os
import shutil
import socket
import sys
import tempfile
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gradharness.core import conventions
from gradharness.core.errors import InputError
from gradharness.execute.pool import Described, Readiness
from gradharness.execute.process import Worker, WorkerLost
from gradharness.execute.slots import GpuSlot

# Private: lets the tests exercise on a CPU the path that CUDA and macOS take.
_SPAWN_VARIABLE = "GRADHARNESS_SPAWN"


def forks(device: str) -> bool:
    """CUDA does not survive a fork, and nor do macOS's system libraries."""
    return device == "cpu" and sys.platform == "linux" and not os.environ.get(_SPAWN_VARIABLE)


def split_label(argument: str) -> tuple[str, str]:
    """`[LABEL=]EXE` as (label, executable). The label is empty if none is given."""
    if not argument:
        return "", sys.executable
    label, executable = _parts(argument)
    # Not resolved: a virtual environment's python is a link to an interpreter outside it.
    found = shutil.which(os.path.expanduser(executable))
    if found is None:
        raise InputError(
            f"--python {argument}: {executable!r} is not an executable file. "
            "Name an environment's interpreter, such as .venv/bin/python."
        )
    return label, os.path.abspath(found)


def anchored(argument: str) -> str:
    """`[LABEL=]EXE` so that it names the same interpreter from any working directory."""
    label, executable = _parts(argument)
    if os.sep not in executable or executable.startswith("~"):
        return argument
    return f"{label}={os.path.abspath(executable)}"


def _parts(argument: str) -> tuple[str, str]:
    label, equals, executable = argument.partition("=")
    unlabelled = not equals or shutil.which(os.path.expanduser(argument))
    return ("", argument) if unlabelled else (label, executable)


class Environment:
    def __init__(
        self, label: str, executable: str, stop: threading.Event, environ: Mapping[str, str]
    ) -> None:
        if not hasattr(socket, "send_fds"):
            raise InputError(
                "running cases needs Linux or macOS, so on Windows use WSL. "
                "`report`, `baseline`, `generate` and `load` need neither."
            )
        self._executable = executable
        self._stop = stop
        # Made by the first worker that needs it.
        self._scratch = os.path.join(tempfile.gettempdir(), f"gradharness-{uuid.uuid4().hex}")
        self._added = {**environ, conventions.SCRATCH_VARIABLE: self._scratch}
        # A worker dies with the thread that started it, so one long-lived thread starts them all.
        self._starter = ThreadPoolExecutor(1)
        self._workers: list[Worker] = []
        # By the module that each runs, the processes that all others are forked from.
        self._roots: dict[str, Worker] = {}
        self._parents: dict[tuple[str, str], Worker] = {}
        self._readiness: dict[tuple[str, str], Readiness] = {}
        self._locks: dict[object, threading.RLock] = defaultdict(threading.RLock)
        try:
            versions = self._live_root().ask({"do": "describe"})
        except WorkerLost as lost:
            self.close()
            raise InputError(f"{executable} cannot run a worker: {_explain(lost)}") from lost
        except BaseException:
            self.close()
            raise
        label = label or "torch-" + ".".join(versions["torch"].split(".")[:2])
        self.described = Described(label, executable, versions)

    def tested(self, runner: str, device: str) -> Readiness | None:
        return self._readiness.get((runner, device))

    def readiness(
        self, runner: str, device: str, slot: GpuSlot | None, keep: Callable[[Worker], object]
    ) -> Readiness:
        """Where workers are not forked, `keep` is given the one that passed the self-test."""
        key = runner, device
        with self._locks[key]:
            if key not in self._readiness:
                readiness = self._prepare(runner, device, slot)
                if not (readiness.problem or forks(device)):
                    keep(self._parents.pop(key))
                self._readiness[key] = readiness
            return self._readiness[key]

    def worker(self, runner: str, device: str, slot: GpuSlot | None) -> Worker:
        """A process that has run nothing but the self-test. The caller closes it."""
        if not forks(device):
            worker = self._spawn(device, slot)
            # It imports torch first, which is no part of a case's time.
            worker.ask({"do": "describe"})
            return worker
        key = runner, device
        with self._locks[key]:
            gone = key not in self._parents or not self._parents[key].alive
            if gone and (problem := self._prepare(runner, device, slot).problem):
                raise InputError(f"{runner} stopped working in {self.described.label}: {problem}")
            return self._parents[key].fork()

    def script_worker(self) -> Worker:
        """A process for one repro, with none of a worker's settings. The caller closes it."""
        return self._live_root("scripts").fork()

    def free_gpu_memory(self, only: int | None) -> dict[str, int]:
        worker = self._spawn("cuda")
        try:
            return dict(worker.ask({"do": "gpus", "only": only})["free"])
        except WorkerLost:  # the self-test meets the same trouble, and reports it
            return {}
        finally:
            worker.close()

    def close(self) -> None:
        for worker in reversed(self._workers):
            worker.close()
        self._starter.shutdown()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _prepare(self, runner: str, device: str, slot: GpuSlot | None) -> Readiness:
        request = {"do": "prepare", "runner": runner, "device": device, "forks": forks(device)}
        try:
            parent = self._live_root().fork() if forks(device) else self._spawn(device, slot)
            self._workers.append(parent)
            readiness = Readiness(**parent.ask(request))
        except WorkerLost as lost:
            return Readiness(f"the self-test {_explain(lost)}")
        if readiness.problem:
            parent.close()
        else:
            self._parents[runner, device] = parent
        return readiness

    def _live_root(self, module: str = "serve") -> Worker:
        with self._locks[module]:
            if module not in self._roots or not self._roots[module].alive:
                self._roots[module] = self._spawn("cpu", module=module)
            return self._roots[module]

    def _spawn(self, device: str, slot: GpuSlot | None = None, module: str = "serve") -> Worker:
        def spawn() -> None:
            environ = self._environ(device) | (slot.environ if slot else {})
            for name in conventions.NOT_FOR_SCRIPTS if module == "scripts" else ():
                del environ[name]
            started.append(Worker.spawn(self._executable, environ, self._stop, module))
            self._workers.extend(started)

        started: list[Worker] = []
        self._starter.submit(spawn).result()
        return started[0]

    def _environ(self, device: str) -> dict[str, str]:
        environ = os.environ | {
            **self._added,
            conventions.WORKER_VARIABLE: "1",
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "PYTHONHASHSEED": "0",
            # Otherwise a compiler's warning could go unheard, or be taken for its error.
            "PYTHONWARNINGS": "",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONIOENCODING": "utf-8:backslashreplace",
        }
        if device == "cpu":
            # Autograd refuses to run after a fork once it has started threads for a GPU.
            environ["CUDA_VISIBLE_DEVICES"] = ""
            # Torch's tables of operators have Numba start CUDA's driver, which crashes in a fork.
            environ["NUMBA_DISABLE_CUDA"] = "1"
            environ["TRITON_INTERPRET"] = "1"
        prefix = Path(self._executable).parent.parent
        if (prefix / "conda-meta").is_dir():
            # Inductor in conda's torch 2.6 finds its headers through this.
            environ["CONDA_PREFIX"] = str(prefix)
        return environ


def _explain(lost: WorkerLost) -> str:
    last_line = lost.output.rpartition("\n")[2][:300]
    return f"{lost.cause} ({last_line})" if last_line else lost.cause
