"""How many of the compiler's own grad-state lines a run reaches, and which it misses.

Other arguments go to `gradharness run`. Run again, it goes on where it stopped.
"""

import argparse
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks import marks
from benchmarks.measure import GRADHARNESS, judge

OUT = Path("reports/lines")
# In that folder: the run, and the lines that each of its cases reached.
RUN, REACHED = "run", "reached.txt"
# The gate then shows any result that the marks have made worse.
_STANDARD = ("--suite=standard", "--baseline=reports/baseline.json")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lines", description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=OUT)
    options, rest = parser.parse_known_args(arguments)
    lines = marks.grad_state_lines(marks.torch_folder())
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        marks.install(lines, options.out / REACHED, Path(folder))
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        run = [*GRADHARNESS, "run", "--resume", f"--out={options.out / RUN}", *(rest or _STANDARD)]
        subprocess.run(run, env=os.environ | {"PYTHONPATH": path}, check=False)
    reached = set().union(*marks.read(options.out / REACHED).values())
    _list_missed(lines, reached)
    print(f"  {len(reached)} of {len(lines)} lines ran")
    judge("grad-state lines that ran, in percent", 100 * len(reached) / len(lines), least=70)


def _list_missed(lines: Sequence[marks.Line], reached: set[int]) -> None:
    root = marks.torch_folder()
    missed = [line for index, line in enumerate(lines) if index not in reached]
    for line in missed:
        print(f"  {line.file.relative_to(root)}:{line.number}  {line.function}  {line.text}")
    totals = Counter(line.file for line in lines)
    for file, count in Counter(line.file for line in missed).most_common():
        print(f"  {count:>3} of {totals[file]:>3} missed in {file.relative_to(root)}")
