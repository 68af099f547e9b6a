"""`gradharness generate`."""

import sys

from gradharness.collect.cases import requested
from gradharness.core.request import Request
from gradharness.core.text import printable
from gradharness.store import folder


def generate(request: Request) -> int:
    cases = requested(request).cases
    whole = [case for case in cases if not case.defect]
    folder.write_cases(request.out, whole)
    print(f"Wrote {len(whole):,} cases to {request.out}")
    for defect in dict.fromkeys(case.defect for case in cases if case.defect):
        print(f"Error: {printable(defect)}", file=sys.stderr)
    return 0 if len(whole) == len(cases) else 2
