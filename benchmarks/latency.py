"""One small case on one runner, from start to exit, against a plain script that runs it."""

import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.measure import (
    GRADHARNESS,
    ONE_THREAD,
    RUNNERS,
    SMALL_CASE,
    bare_command,
    judge,
    watch,
)


def main(arguments: list[str]) -> None:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": ONE_THREAD}
    ratios = []
    for runner in RUNNERS:
        with tempfile.TemporaryDirectory() as name:
            plain = bare_command(runner, [SMALL_CASE], Path(name))
            ours = [*GRADHARNESS, "run", plain[-1], "--runner", runner, "--out", f"{name}/out"]
            turns = range(int(arguments[0]) if arguments else 3)
            pairs = [(watch(ours, **quiet), watch(plain, **quiet)) for _ in turns]
        statuses = {cost.status for pair in pairs for cost in pair}
        assert statuses <= {0, 1}, f"{runner} did not run"
        mine, theirs = (median(cost.seconds for cost in side) for side in zip(*pairs, strict=True))
        ratios.append(mine / theirs)
        found = ", with a finding to triage" * (1 in statuses)
        print(
            f"  {runner:<10} {mine:.2f} s / {theirs:.2f} s = {mine / theirs:.2f}{found}", flush=True
        )
    judge("one case over a plain script", geometric_mean(ratios), most=1.3)
