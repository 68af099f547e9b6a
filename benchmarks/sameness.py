"""Whether runs that met the same finding gave it the same title and severity."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.measure import judge
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding
from gradharness.store import journal


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sameness", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="run folders, of different suites")
    met: dict[tuple[str, str, str], dict[Path, Finding]] = defaultdict(dict)
    for folder in parser.parse_args(arguments).runs:
        try:
            # A fixed finding is the baseline's, and no work of that run.
            findings = [finding for finding in journal.read(folder).findings if finding.present]
        except InputError as error:
            parser.error(str(error))
        print(f"  {folder}: {len(findings)} findings")
        for finding in findings:
            met[finding.id, finding.target.device, finding.target.env][folder] = finding
    shared = {key: seen for key, seen in met.items() if len(seen) > 1}
    if not shared:
        parser.error("no finding is in two of these runs, so there is nothing to compare")
    apart = sum(len({f.witness.digest for f in seen.values()}) > 1 for seen in shared.values())
    print(f"  in two runs or more: {len(shared)}, of which {apart} with different witnesses")
    differing = 0
    for key, seen in sorted(shared.items()):
        if len({(finding.title, finding.severity) for finding in seen.values()}) > 1:
            differing += 1
            print(f"  {' '.join(key)}")
            for folder, finding in seen.items():
                print(f"    {folder}: {finding.severity}, {finding.title}")
    judge("findings whose title or severity differs", differing, most=0)
    sys.exit(bool(differing))
