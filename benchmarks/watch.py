"""What `watch` costs two programs in which it finds nothing. Each run starts with cold caches."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import GRADHARNESS, judge, memory, watch
from gradharness.core.limits import MIB

EXAMPLES = Path(__file__).parent.parent / "examples" / "watched"
# Each with the most that it may take when it is watched, in its own time.
TARGETS = {"trainer": 1.2, "small_transformer": 1.05}


class Side(NamedTuple):
    seconds: float
    peak_bytes: int
    # Of temporary files and the report, at their most. The program's compile caches are not in it.
    disk_bytes: int


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="watch")
    parser.add_argument("--program", action="append", choices=list(TARGETS))
    parser.add_argument("--turns", type=int, default=1)
    options = parser.parse_args(arguments)
    for name in options.program or TARGETS:
        turns = [(_run(name, False), _run(name, True)) for _ in range(options.turns)]
        alone, watched = (
            Side(*map(statistics.median, zip(*side, strict=True)))
            for side in zip(*turns, strict=True)
        )
        for label, side in (("alone", alone), ("watched", watched)):
            held, written = side.peak_bytes / MIB, side.disk_bytes / MIB
            sizes = f"{held:,.0f} MiB of memory, {written:.1f} MiB of disk"
            print(f"  {name} {label}: {side.seconds:.0f} s, {sizes}")
        judge(f"{name}: time over its own", watched.seconds / alone.seconds, most=TARGETS[name])
        judge(f"{name}: peak memory over its own", watched.peak_bytes / alone.peak_bytes, most=2)


def _run(name: str, is_watched: bool) -> Side:
    with tempfile.TemporaryDirectory() as folder:
        (scratch := Path(folder, "scratch")).mkdir()
        sizes = [0]

        def sample(pid: int) -> int:
            sizes.append(_bytes_in(scratch))
            return memory(pid)

        start = [*GRADHARNESS, "watch", f"--out={scratch}/out"] if is_watched else [sys.executable]
        environ = os.environ | {
            "TMPDIR": str(scratch),
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache",
        }
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        cost = watch([*start, str(EXAMPLES / f"{name}.py")], sample, env=environ, **quiet)
        assert cost.status == 0, f"{name} ended with status {cost.status}"
        return Side(cost.seconds, cost.peak_bytes, max(*sizes, _bytes_in(scratch)))


def _bytes_in(folder: Path) -> int:
    """Of what gradharness has made there. Inductor keeps its headers beside that."""
    total = 0
    for pattern in ("gradharness*/**/*", "out/**/*"):
        with contextlib.suppress(OSError):  # it has just been removed
            total += sum(file.stat().st_size for file in folder.glob(pattern))
    return total
