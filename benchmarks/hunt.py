"""Hunts for faults with `--fuzz`, and lists those that have no entry. Run again, it goes on."""

import argparse
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.measure import GRADHARNESS, watch
from gradharness.core import limits
from gradharness.core.finding import Label
from gradharness.execute.local import cores
from gradharness.store import journal
from gradharness.store.run import Run
from gradharness.triage import labels
from gradharness.triage.review import Expectations

# The faults of dynamo and AOTAutograd show through Inductor.
FUZZING = (f"--fuzz={limits.FUZZ_CASES}", "--runner=inductor", "--skip=diagnosis", "--skip=repros")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="hunt")
    parser.add_argument("python", help="that of the torch to hunt on")
    parser.add_argument("--core-hours", type=float, default=4, help="0 only reports")
    parser.add_argument("--out", type=Path, default=Path("reports/hunt"))
    options, rest = parser.parse_known_args(arguments)
    if minutes := 60 * options.core_hours / cores():
        where = f"--python={options.python}", f"--out={options.out}", f"--minutes={minutes}"
        command = [*GRADHARNESS, "run", *FUZZING, *where, "--resume", *rest]
        print(f"  {watch(command, stdout=subprocess.DEVNULL).cpu_seconds / 3600:.2f} core-hours")
    report([journal.read(options.out)])


def report(runs: list[Run]) -> int:
    """Gives the number of causes, where each known entry is one, as is each finding with none."""
    entries = Expectations.load(None, []).entries
    statuses = Counter(str(r.outcome.status) for run in runs for r in run.results.values())
    print(f"  {statuses.total():,} results: {dict(statuses)}")
    findings = {f.id: labels.labelled(f, entries, run) for run in runs for f in run.findings}
    unread = [finding for finding in findings.values() if finding.known.label is Label.UNKNOWN]
    known = {finding.known.name for finding in findings.values()} - {""}
    print(f"  {len(findings)} findings: {len(known)} known causes, and {len(unread)} with no entry")
    for finding in unread:
        print(f"    {finding.id} {finding.heading}")
    return len(known) + len(unread)
