"""What `show` and `recheck` share: a stored run's findings by id, and an engine for them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gradharness.core.conventions import SINCE_VARIABLE
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding
from gradharness.execute.engine import Engine
from gradharness.execute.environment import anchored
from gradharness.execute.local import LocalPool, cores
from gradharness.store import journal
from gradharness.store.run import Run


def with_id(run: Run, typed: str, folder: Path) -> str:
    """The one id that starts so, with or without its `gh-`."""
    check_triaged(run, folder)
    start = "gh-" + typed.lower().removeprefix("gh-")
    ids = sorted({f.id for f in run.findings if f.id.startswith(start) and start != "gh-"})
    if not ids:
        raise InputError(f"{folder} has no finding {typed!r}; its findings.csv lists the ids")
    if len(ids) > 1:
        raise InputError(f"{typed!r} could be any of {', '.join(ids)}")
    return ids[0]


def check_triaged(run: Run, folder: Path) -> None:
    if run.review is None and not run.findings:
        raise InputError(f"{folder}: that run has not reached its findings; --resume finishes it")


@contextlib.contextmanager
def engine_for(
    run: Run, findings: Sequence[Finding], pythons: Sequence[str]
) -> Iterator[tuple[Engine, list[Finding]]]:
    """One that remembers nothing of the run, and the findings with the targets that it has.

    With no `pythons` it is this Python: one that only the folder names could be any program.
    """
    named = [anchored(python) for python in pythons]
    asked = run.header.arguments.resources
    resources = replace(asked, jobs=min(cores(), len(findings) * max(len(named), 1)))
    started = datetime.strptime(run.header.started, journal.STARTED).replace(tzinfo=UTC)
    pool = LocalPool(resources, {SINCE_VARIABLE: str(started.timestamp())})
    # A backend's module and a case's data may be named from there.
    there = run.header.folder if os.path.isdir(run.header.folder) else os.curdir
    with contextlib.chdir(there), Engine(resources, pool) as engine:
        engine.add_environments(named)
        if not named:
            (own,) = engine.environments.values()
            _check_same_torch(run, findings, own.versions["torch"])
        distinct = {(f.id, f.target.device): f for f in findings}.values()
        here = [
            replace(finding, target=finding.target._replace(env=env))
            for finding in distinct
            for env in engine.environments
        ]
        yield engine, here


def _check_same_torch(run: Run, findings: Sequence[Finding], own: str) -> None:
    """Or a fault that this version never had would be called fixed."""
    seen_on = defaultdict(set)
    for finding in findings:
        torch = run.versions.get(finding.target.env, {}).get("torch", "an unknown version")
        seen_on[finding.id].add(torch.partition("+")[0])
    for name, versions in seen_on.items():
        if own.partition("+")[0] not in versions:
            raise InputError(
                f"{name} was found on torch {', '.join(sorted(versions))}, and this Python has "
                f"{own}; name one with --python"
            )
