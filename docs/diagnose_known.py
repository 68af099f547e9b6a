"""Runs the examples of the known differences, and stores in their entries what each shows.

An example that has its answers is left alone, so the script can be stopped and started again.
"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import tomlkit
from tomlkit.items import Table

from gradharness.collect.cases import collect, requested
from gradharness.core import runner_names
from gradharness.core.case import Case, curated_folder
from gradharness.core.finding import Diagnosis, Finding, Label, Severity
from gradharness.core.request import Request, Resources
from gradharness.core.result import Result, Status, Target
from gradharness.execute.engine import Engine
from gradharness.store import baseline_file, known
from gradharness.store.versions import release
from gradharness.triage import labels
from gradharness.triage.causes import Causes
from gradharness.triage.diagnose import as_heard, diagnose

BASELINE = Path(__file__).parent.parent / "reports" / "baseline.json"


def examples(pythons: tuple[str, ...]) -> dict[str, Case]:
    files = (replace(c, id=f"curated/{c.id}") for c in collect([curated_folder()], None).cases)
    programs = (requested(Request(suite=s, pythons=pythons)) for s in ("known", "operators"))
    return {case.id: case for case in chain(files, *(suite.cases for suite in programs))}


def witnesses(engine: Engine, case: Case, target: Target) -> Iterator[Case]:
    """The example, and then what it shrinks to, since it may show only a fault's effects."""
    yield case
    if runner_names.spec(target.runner).slow:  # on which that would take many minutes
        return
    result = Result(case.id, target, engine.evaluate_fresh(case, target))
    for faults in Causes(engine.evaluate).of(case, result):
        yield from (fault.case for fault in faults if fault.target == target)


def accepted(match: known.Match, target: Target) -> Iterator[Case]:
    """The baseline's witnesses, for an example whose fault shows only in a program near it."""
    for finding in baseline_file.load(BASELINE).findings if match.trigger else ():
        if finding.target.runner == target.runner and set(match.trigger) <= set(finding.trigger):
            yield finding.witness


def shown(engine: Engine, match: known.Match, case: Case, target: Target) -> Finding | None:
    for witness in chain(witnesses(engine, case, target), accepted(match, target)):
        outcome = engine.evaluate_fresh(witness, target)
        for found in outcome.mismatches:
            if (
                f"{found.symptom}:".startswith(f"{match.symptom}:")
                and match.message in found.actual
            ):
                identity = "gh-0", "", target, found.symptom, ()
                return Finding(*identity, Severity.LOW, False, witness, outcome, found)
    return None


def answers(engine: Engine, entry: known.Entry, match: known.Match, case: Case) -> Diagnosis | None:
    """From the first environment that has the fault."""
    for env, described in engine.environments.items():
        target = Target(entry.runner, "cpu", env)
        # The versions that are known without a self-test may be enough to rule it out.
        if "thunder" not in entry.versions and not labels.applies(
            entry, entry.runner, described.versions
        ):
            continue
        if finding := shown(engine, match, case, target):
            return diagnose(engine, as_heard(finding)).diagnosis
        outcome = engine.evaluate_fresh(case, target)
        print(f"not on {env}: {case.id} on {entry.runner}, {match.symptom}: {outcome.status}")
    return None


def store(table: Table, found: Diagnosis) -> None:
    table["tried_on"] = found.tried_on
    if found.warned is not None:
        table["warned"] = found.warned
    if found.hits:
        table["hits"] = list(found.hits)
    if found.goes_away_with:
        table["goes_away_with"] = found.goes_away_with


def each_match(document: tomlkit.TOMLDocument) -> Iterator[tuple[known.Entry, Table]]:
    """Each as an entry of its own, with the table that holds its keys."""
    for table in document["known"]:
        keys = table.unwrap()
        matches, own = keys.pop("match", []), keys.keys() & known.Match.__struct_fields__
        if own:
            yield known.of_table(keys)[0], table
        shared = {key: value for key, value in keys.items() if key not in own}
        for match, inner in zip(matches, table.get("match", []), strict=True):
            yield known.of_table(shared | {"match": [match]})[0], inner


def is_absent(engine: Engine, entry: known.Entry, cases: dict[str, Case], env: str) -> bool:
    """Whether each example agrees with eager there. One that differs otherwise proves nothing."""
    examples = [cases.get(match.example or match.case) for match in entry.match]
    target = Target(entry.runner, "cpu", env)
    return all(case and engine.evaluate(case, target).status is Status.AGREE for case in examples)


def store_absence(engine: Engine, document: tomlkit.TOMLDocument, cases: dict[str, Case]) -> None:
    """For each entry, the newest environment before `first_seen` that does not have its fault."""

    def newest_clean(at: int) -> str:
        entries = known.of_table(document["known"][at].unwrap())
        for env, described in engine.environments.items():
            torch = release(described.versions["torch"])
            is_older = all(
                e.since and e.since.library == "torch" and torch < e.since.version for e in entries
            )
            if is_older and all(is_absent(engine, entry, cases, env) for entry in entries):
                return f"{torch.major}.{torch.minor}"
        return ""

    for at, version in engine.map(newest_clean, range(len(document["known"]))):
        if version:
            document["known"][at]["absent_in"] = version


def save(document: tomlkit.TOMLDocument, file: Path) -> None:
    (partial := file.with_suffix(".partial")).write_text(tomlkit.dumps(document), encoding="utf-8")
    os.replace(partial, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", default=[], help="the newest first")
    parser.add_argument("--file", type=Path, default=curated_folder() / "known.toml")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--absent", action="store_true", help="only seek each `absent_in`")
    arguments = parser.parse_args()
    file, cases = arguments.file, examples(tuple(arguments.python[:1]))
    document = tomlkit.parse(file.read_text(encoding="utf-8"))
    work = [
        (entry, entry.match[0], table)
        for entry, table in each_match(document)
        # A shrunk variation and a drawn program are not stored, so they cannot be run.
        if not entry.match[0].tried_on and (entry.match[0].example or entry.match[0].case) in cases
    ]

    def place(at: int) -> tuple[bool, ...]:
        """The entries that a maintainer would read first, and the slowest last."""
        entry, match, _ = work[at]
        is_folded = entry.known.label is not Label.BUG or entry.link or entry.fixed_in
        is_folded = is_folded or runner_names.spec(entry.runner).unmaintained
        is_slow = "/models/" in (match.example or match.case) or entry.runner == "aot_inductor"
        return is_slow, bool(is_folded)

    def answer(at: int) -> Diagnosis | None:
        entry, match, _ = work[at]
        return answers(engine, entry, match, cases[match.example or match.case])

    with Engine(Resources(arguments.jobs)) as engine:
        engine.add_environments(arguments.python)
        if arguments.absent:
            store_absence(engine, document, cases)
            save(document, file)
            return
        for at, found in engine.map(answer, sorted(range(len(work)), key=place)):
            if found:
                store(work[at][2], found)
                save(document, file)


if __name__ == "__main__":
    main()
