"""Whether an earlier run may be taken up again. Results of different set-ups are never mixed."""

import sys
from collections.abc import Iterator
from typing import Any

from gradharness.core.errors import InputError
from gradharness.execute.engine import Engine
from gradharness.grammar.suites import Suite
from gradharness.store.run import Header, Run

# The others say only how fast it goes, or how the findings are labelled, which is always redone.
_DECISIVE = {
    "suite": "--suite",
    "fuzz": "--fuzz",
    "vary": "--vary",
    "histories": "--history",
    "seed": "--seed",
    "runners": "--runner",
    "devices": "--device",
    "timeout": "--timeout",
    "memory": "--memory",
    "shard": "--shard",
}


def check(earlier: Run, header: Header, suite: Suite, engine: Engine) -> bool:
    """False if it is the same run, but of a release that compared otherwise, so is done again."""
    if (change := next(_changes(earlier, header, suite, engine), None)) is not None:
        raise InputError(
            f"--resume: {change}. Nothing was changed; leave out --resume to start again."
        )
    if earlier.header.format != header.format:
        print(
            "--resume: that run is an earlier release's, so all of it is run again", file=sys.stderr
        )
    return earlier.header.format == header.format


def _changes(earlier: Run, header: Header, suite: Suite, engine: Engine) -> Iterator[str]:
    was = earlier.header
    if was.parts:
        yield "that folder holds a merged report, and no run"
    if was.gradharness != header.gradharness:
        yield "that run was made by another release of gradharness"
    for key, flag in _DECISIVE.items():
        if (old := getattr(was.arguments, key)) != (new := getattr(header.arguments, key)):
            yield f"that run had {flag} {_shown(key, old)}, and this one has {_shown(key, new)}"
    now = {case.id: case for case in suite.cases}
    for name, case in earlier.cases.items():
        if name in now and now[name].digest != case.digest:
            yield f"the case {name}, or a file that it imports, has changed or moved"
    if was.suite_hash != header.suite_hash:
        yield "cases have been added, removed or changed since that run"
    if was.environments and was.environments != header.environments:
        yield f"that run was in {', '.join(was.environments)}, and this one is not"
    for target, info in earlier.targets.items():
        versions = dict(engine.environments[target.env].versions)
        if info.versions.keys() - versions.keys() or info.problem:
            readiness = engine.pool.readiness(target)
            versions |= readiness.versions
            if bool(info.problem) != bool(readiness.problem):
                yield f"{target.runner} works in only one of that run and this one"
        for library, version in info.versions.items():
            if versions.get(library) != version:
                yield f"that run had {library} {version}, and this has {versions.get(library)}"


def _shown(key: str, value: Any) -> str:
    if isinstance(value, tuple):
        return ("/" if key == "shard" else " ").join(map(str, value)) or "unset"
    return "unset" if value is None else str(value)
