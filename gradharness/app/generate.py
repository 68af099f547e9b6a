"""`gradharness generate`."""

import sys

from gradharness.app.fuzz import Fuzzer
from gradharness.collect.cases import requested
from gradharness.core.case import FileCase
from gradharness.core.request import Request, Resources
from gradharness.core.text import printable
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores
from gradharness.store import folder


def generate(request: Request) -> int:
    cases = list(requested(request).cases)
    if request.drawn:
        with Engine(Resources(cores())) as engine:
            engine.add_environments(request.pythons[:1])
            cases += (c for drawn in Fuzzer(request).rounds(engine) for c in drawn.values())
    broken = {case.id: case.defect for case in cases if isinstance(case, FileCase) and case.defect}
    whole = [case for case in cases if case.id not in broken]
    folder.write_cases(request.out, whole)
    print(f"Wrote {len(whole):,} cases to {request.out}")
    for defect in dict.fromkeys(broken.values()):
        print(f"Error: {printable(defect)}", file=sys.stderr)
    return 0 if len(whole) == len(cases) else 2
