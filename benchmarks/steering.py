"""`--fuzz` with and without steering, side by side on a core each: lines reached, and findings."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks import hunt, marks
from benchmarks.measure import GRADHARNESS, judge
from gradharness.store import journal

_ARMS = {"steered": (), "unsteered": ("--unsteered",)}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="steering")
    parser.add_argument("--python", default=GRADHARNESS[0])
    parser.add_argument("--minutes", default="60")
    parser.add_argument("--out", type=Path, default=Path("reports/steering"))
    options, rest = parser.parse_known_args(arguments)
    where = "import importlib.util as u; print(u.find_spec('torch').origin)"
    root = Path(subprocess.check_output([options.python, "-c", where], text=True).strip()).parent
    sizes, of_grad = marks.blocks(root), marks.grad_state_lines(root)
    lines = sorted({(each.file, each.number): each for each in (*sizes, *of_grad)}.values())
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # The marks are the same for both, but each sets them in a file of its own.
        (hits := Path(folder, "hits")).touch()
        marks.install(lines, hits, Path(folder))
        hook, running = Path(folder, "sitecustomize.py").read_text(), []
        for (arm, flags), core in zip(_ARMS.items(), sorted(os.sched_getaffinity(0)), strict=False):
            (own := options.out.resolve() / f"{arm}.hits").write_bytes(bytes(len(lines)))
            (site := Path(folder, arm)).mkdir()
            (site / "sitecustomize.py").write_text(hook.replace(str(hits.resolve()), str(own)))
            command = ["taskset", "-c", str(core), *GRADHARNESS, "run", *hunt.FUZZING, *flags]
            command += [f"--python={options.python}", f"--minutes={options.minutes}", *rest]
            environ = {"PYTHONPATH": str(site), "TORCHINDUCTOR_CACHE_DIR": str(site / "cache")}
            running.append(
                subprocess.Popen(
                    [*command, f"--out={options.out / arm}"],
                    env=os.environ | environ,
                    stdout=subprocess.DEVNULL,
                )
            )
        for process in running:
            process.wait()
    reached, causes = {}, {}
    for arm in _ARMS:
        hit = (options.out / f"{arm}.hits").read_bytes()
        ran = {(line.file, line.number) for line, byte in zip(lines, hit, strict=True) if byte}
        reached[arm] = sum(size for line, size in sizes.items() if (line.file, line.number) in ran)
        share = sum((line.file, line.number) in ran for line in of_grad) / len(of_grad)
        print(f"  {arm}: {reached[arm]:,} statements, and {share:.0%} of the grad-state lines")
        causes[arm] = hunt.report([journal.read(options.out / arm)])
    judge("statements reached, steered over not", reached["steered"] / reached["unsteered"], 1)
    judge("causes, steered over not", causes["steered"] / causes["unsteered"], least=1)
