"""How much of the standard suite's yield `--minutes` finds, and how soon the first of it."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.measure import GRADHARNESS, judge
from gradharness.store import journal
from gradharness.store.run import Run


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="short")
    parser.add_argument("whole", type=Path, help="a finished run of the standard suite")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--runner", default="aot_eager")
    options = parser.parse_args(arguments)
    whole = journal.read(options.whole)
    if whole.not_run or not whole.is_triaged:
        parser.error(f"{options.whole} is not finished")
    asked = "--suite=standard", f"--runner={options.runner}", f"--minutes={options.minutes}"
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        with subprocess.Popen(
            [*GRADHARNESS, "run", *asked, f"--out={out}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            told = [time.monotonic() - started for line in process.stderr if line[:6] == "found "]
        seconds, short = time.monotonic() - started, journal.read(Path(out))
    every, found = (causes(run, options.runner) for run in (whole, short))
    print(f"  {seconds:.0f} s, {len(short.results):,} results, {len(short.findings)} findings")
    print(f"  {len(found & every)} of {len(every)} causes; not in the whole run: {found - every}")
    judge("seconds until the first finding", told[0], most=60)
    judge("causes found, in percent", 100 * len(found & every) / len(every), least=70)


def causes(run: Run, runner: str) -> set[str]:
    """A finding that no entry knows counts as a cause of its own."""
    met = (f for f in run.findings if any(member.runner == runner for member in f.members))
    return {finding.known.name or finding.id for finding in met}
