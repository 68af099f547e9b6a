"""`watch` on a Trainer with distilgpt2, against that program alone. Both start with cold caches."""

import contextlib
import os
import runpy
import subprocess
import sys
import tempfile
import timeit
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.measure import GRADHARNESS, Cost, family, judge, memory, watch
from benchmarks.pretrained import MODEL
from gradharness.core.limits import GIB

PROGRAM = Path(__file__).parent.parent / "examples" / "watched" / "trainer.py"
_CALLS, _TURNS = 200, 50


def main(arguments: list[str]) -> None:
    """Takes the backend, by default inductor."""
    model = _side("size")[0]
    compiling, theirs, _ = _side("train", *arguments)
    _, ours, peaks = _side("train", *arguments, is_watched=True)
    added = _side("calls", is_watched=True)[0]
    print(f"  alone: {theirs.seconds:.0f} s, {compiling:.0f} s of them compiling")
    print(f"  watched: {ours.seconds:.0f} s")
    sizes = {
        "the model": model,
        "the program alone": theirs.peak_bytes,
        "watched": ours.peak_bytes,
        "the check, after the program's end": peaks["check"],
        "an idle worker": (worker := _idle_worker()),
        "temporary files": peaks["files"],
    }
    for name, size in sizes.items():
        print(f"  {name}: {size / GIB:.2f} GiB, {size / model:.1f} times the model")
    judge(
        "added time over that of the compiles", (ours.seconds - theirs.seconds) / compiling, most=2
    )
    judge("microseconds added to a call in a checked state", added, most=50)
    beyond = ours.peak_bytes - theirs.peak_bytes - worker
    judge("memory beyond the program's and an idle worker's, in models", beyond / model, most=6)


def _side(*arguments: str, is_watched: bool = False) -> tuple[float, Cost, Counter[str]]:
    """The number that it wrote, its cost, and the peaks of its check and its temporary files."""
    peaks = Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        (scratch := Path(name, "scratch")).mkdir()
        answer = Path(name, "answer")

        def sample(pid: int) -> int:
            used = memory(pid)
            peaks["files"] = max(peaks["files"], _temporary_bytes(scratch, pid))
            if answer.exists() and not _is_running(answer, pid):
                peaks["check"] = max(peaks["check"], used)
            return used

        start = [*GRADHARNESS, "watch", "--out", f"{name}/out"] if is_watched else [sys.executable]
        environ = os.environ | {"TMPDIR": str(scratch), "TORCHINDUCTOR_CACHE_DIR": f"{name}/cache"}
        command = [*start, "-m", __name__, str(answer), *arguments]
        cost = watch(command, sample, every=1, env=environ)
        assert cost.status == 0, f"{arguments[0]} failed"
        return float(answer.read_text()), cost, peaks


def _is_running(answer: Path, pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(str(answer) in process.cmdline() for process in family(pid)[1:])
    return True


def _temporary_bytes(folder: Path, pid: int) -> int:
    """With those that are open but have no name."""
    files = [*folder.rglob("*")]
    for process in family(pid):
        with contextlib.suppress(OSError):
            opened = Path(f"/proc/{process.pid}/fd").iterdir()
            files += [link for link in opened if link.readlink().is_relative_to(folder)]
    sizes = {}
    for file in files:
        with contextlib.suppress(OSError):
            found = file.stat()
            sizes[found.st_ino] = found.st_size
    return sum(sizes.values())


def _idle_worker() -> int:
    """All that `check` keeps warm after a tiny case."""
    return int(subprocess.check_output([sys.executable, "-m", __name__, "/dev/stdout", "idle"]))


def measured(name: str, *arguments: str) -> float:
    import torch
    from transformers import AutoModelForCausalLM

    if name == "idle":
        import gradharness

        gradharness.assert_agrees(torch.nn.Linear(2, 2), torch.ones(1, 2))
        return memory(os.getpid()) - psutil.Process().memory_full_info().pss
    if name == "train":
        sys.argv = [str(PROGRAM), *arguments]
        runpy.run_path(sys.argv[0], run_name="__main__")
        return torch._dynamo.utils.calculate_time_spent()["total_wall_time"]
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    if name == "size":
        return sum(parameter.nbytes for parameter in model.parameters())
    # The watcher reads every flag of the model, whose own work would drown that in noise.
    model.forward = lambda x: x + 1
    watched, x = torch.compile(model, backend="eager").forward, torch.ones(1)
    turns = [
        [timeit.timeit(lambda: call(x), number=_CALLS) for call in (watched, watched.__wrapped__)]  # noqa: B023
        for _ in range(_TURNS)
    ]
    return sorted(ours - theirs for ours, theirs in turns)[_TURNS // 2] / _CALLS * 1e6


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(str(measured(*sys.argv[2:])))
