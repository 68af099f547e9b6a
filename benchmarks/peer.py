"""peer PYTHON: NNSmith and gradharness for ten minutes each, on a core each, on torch.compile.

PYTHON is that of an environment with the same torch and an NNSmith that has the `pt2` backend.
"""

import argparse
import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measure import GRADHARNESS, ONE_THREAD
from gradharness.store import journal

BACKEND = "aot_eager"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="peer", description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--cases", default="--shard=1/2", help="gradharness's part of standard")
    parser.add_argument("--out", type=Path, help="where to keep both sides' reports")
    options = parser.parse_args(arguments)
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        out = (options.out or Path(scratch)).absolute()
        out.mkdir(parents=True, exist_ok=True)
        theirs = [options.python, "-m", "nnsmith.cli.fuzz", f"fuzz.time={options.seconds}s"]
        theirs += [
            "model.type=torch",
            f"backend.type=pt2 backend@{BACKEND}",
            "mgen.grad_check=true",
        ]
        theirs += ["fuzz.seed=1", f"fuzz.root={out}/bugs", "hydra.verbose=fuzz"]
        ours = [*GRADHARNESS, "run", "--suite=standard", options.cases, f"--runner={BACKEND}"]
        ours += ["--jobs=1", f"--out={out}/run"]
        with (out / "nnsmith.log").open("w") as log:
            peer = start(theirs, first, cwd=out, stdout=log, stderr=log)
            harness = start(ours, second, stdout=subprocess.DEVNULL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                harness.wait(options.seconds)
            harness.terminate()
            harness.wait()
            peer.wait()
        report(out)


def start(command: list[str], core: int, **options) -> subprocess.Popen:
    pin = functools.partial(os.sched_setaffinity, 0, [core])
    return subprocess.Popen(command, env=ONE_THREAD, preexec_fn=pin, **options)


def report(out: Path) -> None:
    programs = len(re.findall("Timing: gen", (out / "nnsmith.log").read_text()))
    print(f"  NNSmith: {programs:,} programs. Its reports, to be read for grad state:")
    reports = Counter(
        (json.loads(path.read_text())["symptom"], last_line(path.with_name("err.log")))
        for path in out.glob("bugs/*/meta.json")
    )
    for (symptom, line), count in reports.most_common():
        print(f"    {count} {symptom}: {line}")
    run = journal.read(out / "run")
    related = [finding for finding in run.findings if finding.grad_related]
    causes = {finding.known.name or finding.id for finding in related}
    print(
        f"  gradharness: {len(run.results):,} programs{'' if run.review else ', cut off in triage'}"
    )
    print(
        f"    {len(run.findings)} findings; {len(related)} need a context, of {len(causes)} causes"
    )


def last_line(log: Path) -> str:
    errors = re.findall(r"^[\w.]*(?:Error|Exception|Unsupported)\w*:.*", log.read_text(), re.M)
    return re.sub(r"\d+", "N", errors[-1])[:110] if errors else ""
