"""What the benchmarks share: samples of cases, clocks, and the line that judges a ratio."""

import contextlib
import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from gradharness.core.case import Case
from gradharness.grammar import suites
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Block, Program, Step, decode

RUNNERS = ("dynamo", "aot_eager", "inductor", "thunder", "export")
SMALL_CASE = to_case(Program((Step("mul"), Block("no_grad", (Step("mul"),)), Step("add"))))
GRADHARNESS = [sys.executable, "-m", "gradharness"]
_PR_SET_CHILD_SUBREAPER = 36
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def sample(count: int, one_call: bool = False) -> list[Case]:
    """Standard cases that every compiler and the bare loop can run, picked by their hashes."""
    suite = suites.build("standard")
    general = (case for case in suite.cases if not suite.leaves_out(case, "thunder"))
    plain = (case for case in general if not decode(case.program).has_history)
    cases = sorted(plain, key=lambda case: case.digest)[:count]
    if one_call:
        programs = (decode(case.program) for case in cases)
        return [to_case(replace(program, calls=program.calls[:1])) for program in programs]
    return cases


def bare_command(runner: str, cases: Sequence[Case], folder: Path) -> list[str]:
    for case in cases:
        (folder / f"case_{case.digest}.py").write_text(case.source)
    files = [str(folder / f"case_{case.digest}.py") for case in cases]
    return [sys.executable, str(Path(__file__).with_name("bare.py")), runner, *files]


def family(pid: int | None = None) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [process := psutil.Process(pid), *process.children(recursive=True)]
    return []


def cpu_seconds() -> float:
    """Of this process and all its descendants, living or ended."""
    return sum(sum(process.cpu_times()[:4]) for process in family())


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    status: int
    cpu_seconds: float


def watch(
    command: Sequence[str], each: Callable[[int], int] | None = None, every: float = 0.5, **options
) -> Cost:
    """Runs a command. `each` is given its pid now and then, and its largest answer is the peak."""
    started, peak, before = time.monotonic(), 0, _of_ended_children()
    with subprocess.Popen(command, **options) as process:
        while process.poll() is None:
            peak = max(peak, each(process.pid)) if each else 0
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(every)
    seconds = time.monotonic() - started
    return Cost(seconds, peak, process.returncode, _of_ended_children() - before)


def _of_ended_children() -> float:
    """A worker may outlast its parent, and its time then counts only if this process reaps it."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(os.times()[2:4])


def memory(pid: int) -> int:
    """Of a process and its descendants, with each shared page counted once."""
    total = 0
    for process in family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def judge(what: str, value: float, least: float = 0, most: float = float("inf")) -> None:
    target = f"at least {least:g}" if least else f"at most {most:g}"
    verdict = "met" if least <= value <= most else "MISSED"
    print(f"{what}: {value:.2f} (target: {target}; {verdict})", flush=True)
