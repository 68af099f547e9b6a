"""The operators suite: what the tested torch's OpInfo database lists, under the contexts."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradharness.core import limits
from gradharness.core.case import AMBIENT_MODES, Case, FileCase
from gradharness.core.errors import InputError
from gradharness.core.text import printable
from gradharness.grammar.printer import to_case
from gradharness.grammar.suites import Suite
from gradharness.grammar.tree import SIN, Block, Operator, Program, Step

# As `worker.process.opinfo` writes it.
Listing = Mapping[str, Mapping[str, Any]]

_START = Path(__file__).parents[1] / "worker" / "process" / "start.py"
# Views have faults of their own, for which another operator's must not be taken.
_VIEWS = ("view", "reshape", "chunk", "alias", "detach", "row", "expand")
_OPS = ("sin", "matmul", "factory", "clone", "exp")


def suite(pythons: Sequence[str]) -> Suite:
    """Of every operator that any of the interpreters has, as the first to have it calls it."""
    listings, problems = [], []
    for python in dict.fromkeys(map(_executable, pythons or [sys.executable])):
        try:
            listings.append(_listed_by(python))
        except InputError as error:
            problems.append(f"{python} cannot list its operators: {error}")
    if not listings:
        return Suite((FileCase("operators", "", is_curated=True, defect=" ".join(problems)),))
    for problem in problems:
        # A case needs only torch, so that interpreter loses only the operators that it alone has.
        print(f"Note: it runs the others' operators, since {printable(problem)}", file=sys.stderr)
    return from_listings(listings)


def from_listings(listings: Sequence[Listing]) -> Suite:
    calls: dict[str, Mapping[str, Any]] = {}
    for listing in listings:
        calls |= {n: call for n, call in listing.items() if "code" not in calls.get(n, ())}
    cases: dict[str, Case] = {}
    skipped = defaultdict(list)
    for name, call in sorted(calls.items()):
        if "skipped" in call:
            skipped[call["skipped"]].append(name)
        else:
            for case in map(to_case, _placed(name, call)):
                # Two of OpInfo's variants may come down to one call.
                cases.setdefault(case.digest, case)
    reasons = {f"the operator {why}: {', '.join(ns)}": len(ns) for why, ns in skipped.items()}
    return Suite(tuple(cases.values()), skipped=reasons)


def _placed(name: str, call: Mapping[str, Any]) -> Iterator[Program]:
    makes, plainer = call["makes"], _VIEWS if call["aliases"] else _OPS
    operator = Operator(name, call["code"], tuple(makes), tuple(makes.values()), plainer)
    once, again = (Step("operator", operand, operator=operator) for operand in ("last", "x"))
    yield Program((once,), calls=AMBIENT_MODES)
    if call["differentiable"]:
        # The same call on both sides of a switch, which a compiler must not take for one.
        switches = {"no_grad": "grad", "inference_mode": "grad", "enable_grad": "no_grad"}
        for context, mode in switches.items():
            yield Program((Block(context, (once,)), again), calls=(mode,))
    if call["in_place"]:
        # As an optimizer updates a parameter, which is then used.
        update = replace(operator, name=f"{name}_", code=call["in_place"], plainer=("update",))
        yield Program((Block("no_grad", (replace(once, operator=update),)), SIN), calls=("grad",))
    for other in call["others"]:
        (_, x), *rest = other["makes"].items()
        inputs, plainer = dict(rest), _VIEWS if other["aliases"] else _OPS
        operator = Operator(name, other["code"], tuple(inputs), tuple(inputs.values()), plainer)
        yield Program((Step("operator", operator=operator),), calls=("grad",), x=x)


def _executable(argument: str) -> str:
    """Of `[LABEL=]EXE`."""
    paths = (os.path.expanduser(path) for path in (argument, argument.partition("=")[2]))
    if found := next(filter(None, map(shutil.which, paths)), None):
        return os.path.abspath(found)
    raise InputError(
        f"--python {argument}: that is not an executable file. "
        "Name an environment's interpreter, such as .venv/bin/python."
    )


def _listed_by(python: str) -> Listing:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gradharness")
    environ = os.environ | {"PYTHONHASHSEED": "0", "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "listing.json")
        try:
            done = subprocess.run(
                [python, "-B", _START, "opinfo", answer, cache],
                env=environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=limits.STARTUP_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(str(error)) from error
        if not answer.exists():
            last_line = done.stderr.strip().rpartition("\n")[2][:300]
            raise InputError(f"it ended with status {done.returncode} ({last_line})")
        listing: Listing | str = json.loads(answer.read_bytes())
    if isinstance(listing, str):
        raise InputError(listing)
    return listing
