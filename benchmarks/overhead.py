"""The time that generated cases take here, over the time in another checkout of gradharness."""

import argparse
import functools
import os
import re
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.measure import GRADHARNESS, judge
from benchmarks.standard import compare


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="overhead", epilog="The rest goes to `gradharness run`.")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--shard", default="1/12")
    options, rest = parser.parse_known_args(arguments)
    run = functools.partial(_seconds, ["--suite=standard", f"--shard={options.shard}", *rest])
    # At once and on a core each, so that a drift in the machine's speed reaches both.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as threads:
        checkouts = options.checkout.absolute(), Path(__file__).parents[1]
        outs = Path(folder, "theirs"), Path(folder, "ours")
        theirs, ours = threads.map(run, checkouts, outs)
        compare(*outs)
    for runner in ours.index:
        print(f"  {runner}: {ours[runner]:.1f} s over {theirs[runner]:.1f} s")
    judge("time over the other checkout's", ours.sum() / theirs.sum(), most=1.1)


def _seconds(arguments: list[str], checkout: Path, out: Path) -> pd.Series:
    """By runner, as the workers count them. The run is stopped after its last case."""
    with subprocess.Popen(
        [*GRADHARNESS, "run", *arguments, "--jobs=1", f"--out={out}"],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout), "TORCHINDUCTOR_CACHE_DIR": f"{out}-cache"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stderr:
            if re.match(r"running: (\d+) of \1 in", line):
                process.send_signal(signal.SIGINT)
    return pd.read_csv(out / "results.csv").groupby("runner")["seconds"].sum()
