"""`gradharness generate`."""

import sys

from gradharness.collect.cases import requested
from gradharness.core.case import FileCase
from gradharness.core.request import Request
from gradharness.core.text import printable
from gradharness.store import folder


def generate(request: Request) -> int:
    cases = requested(request).cases
    broken = {case.id: case.defect for case in cases if isinstance(case, FileCase) and case.defect}
    whole = [case for case in cases if case.id not in broken]
    folder.write_cases(request.out, whole)
    print(f"Wrote {len(whole):,} cases to {request.out}")
    for defect in dict.fromkeys(broken.values()):
        print(f"Error: {printable(defect)}", file=sys.stderr)
    return 0 if len(whole) == len(cases) else 2
