"""`recheck` of one finding, from start to exit, against that finding's repro."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import GRADHARNESS, ONE_THREAD, judge, watch

_RUNNERS = ("--runner=aot_eager", "--runner=export", "--runner=thunder", "--runner=trace")
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": ONE_THREAD}
_TURNS = 3


def main(arguments: list[str]) -> None:
    """Takes a run's folder and perhaps ids. By default, a finding of each runner at fault."""
    with tempfile.TemporaryDirectory() as name:
        if arguments:
            folder, ids = Path(arguments[0]), arguments[1:]
        else:
            folder, ids = Path(name), []
            command = [*GRADHARNESS, "run", "--shard=1/20", *_RUNNERS, "--out", name]
            subprocess.run(command, **_QUIET)
        with (folder / "findings.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        ids = ids or list({row["runner"]: row["finding"] for row in rows}.values())
        ratios = [_ratio(folder, row) for row in rows if row["finding"] in ids]
    judge("recheck over its repro, at worst", max(ratios), most=1.5)


def _ratio(folder: Path, row: dict[str, str]) -> float:
    ours = [*GRADHARNESS, "recheck", str(folder), row["finding"]]
    repro = [sys.executable, str(folder / row["repro"])]
    pairs = [(watch(ours, **_QUIET), watch(repro, **_QUIET)) for _ in range(_TURNS)]
    assert {cost.status for pair in pairs for cost in pair} == {1}, f"{row['finding']} did not show"
    mine, theirs = (median(cost.seconds for cost in side) for side in zip(*pairs, strict=True))
    print(f"  {row['runner']:<10} {mine:.2f} s / {theirs:.2f} s = {mine / theirs:.2f}", flush=True)
    return mine / theirs
