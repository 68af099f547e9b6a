"""The journal: one JSON object on each line, appended as soon as it is known."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec

from gradharness.core.case import Case, LiveCase
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Member
from gradharness.core.result import Evaluation, Result, fields_of
from gradharness.store import records
from gradharness.store.migrations import journals as migrations
from gradharness.store.run import Header, Plan, Review, Run, TargetInfo

NAME = "journal.jsonl"
HEADER_NAME = "run.json"
FORMAT = 5
# How a header gives the time.
STARTED = "%Y-%m-%d %H:%M UTC"

Entry = Case | Plan | TargetInfo | Result | Evaluation | Finding | Review

# Each line is an object with one of these keys.
_RECORDS: dict[str, type[Header | Entry]] = {
    "run": Header,
    "case": Case,
    "plan": Plan,
    "target": TargetInfo,
    "result": Result,
    "evaluation": Evaluation,
    "finding": Finding,
    "review": Review,
}
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, msgspec.ValidationError)
_EVALUATION = b'{"evaluation":'
_ROWS = (b'{"case":', b'{"result":')


class Journal:
    def __init__(
        self, header: Header, file: FileIO | None = None, earlier: Run | None = None
    ) -> None:
        """With no file, it only builds the run. With `earlier`, it goes on from there."""
        self._file = file
        self._lock = threading.Lock()
        self._failure: OSError | None = None
        self.run = earlier or Run(header)
        self._write("run", header)
        _restart(self.run, header)

    @property
    def is_kept(self) -> bool:
        return self._file is not None

    def check_present(self) -> None:
        """Writes to a file that has been deleted succeed, and are lost."""
        if self._file is None or not isinstance(name := self._file.name, Path):
            return
        if not (name.exists() and os.path.samestat(name.stat(), os.fstat(self._file.fileno()))):
            raise InputError(f"--out {name.parent} was removed or moved while the run wrote to it")

    def add(self, entry: Entry) -> None:
        with self._lock:
            self._write(next(k for k, cls in _RECORDS.items() if isinstance(entry, cls)), entry)
            _apply(self.run, entry)

    def _write(self, kind: str, data: object) -> None:
        if self._file is None:
            return
        # After a write that failed halfway, another would bury the torn line in the file.
        if self._failure is not None:
            raise self._failure
        self.check_present()
        line = (json.dumps({kind: data}, separators=(",", ":"), default=fields_of) + "\n").encode()
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = error
            raise


def read(folder: Path) -> Run:
    """The run as it last stood, less what damaged lines held. Triage's steps are no part of it."""
    return _read(folder, lambda line: not line.startswith(_EVALUATION))


def read_findings(folder: Path) -> Run:
    """The same without its cases and results, which take seconds to read in a large run."""
    return _read(folder, lambda line: not line.startswith((_EVALUATION, *_ROWS)))


def _read(folder: Path, wanted: Callable[[bytes], bool]) -> Run:
    run: Run | None = None
    was_damaged = False
    for number, entry in _entries(folder, wanted):
        if isinstance(entry, Header):
            _restart(run := run or Run(entry), entry)
            continue
        run = run or Run(_spare_header(folder))
        if entry is None:
            run.damaged.append(f"{folder / NAME}:{number}")
            was_damaged = True
        else:
            _apply(run, entry)
    if run is None:
        raise InputError(f"{folder / NAME}: empty")
    run.findings = [migrations.with_script(finding, folder) for finding in run.findings]
    run.findings = [_moved_to(folder, finding) for finding in run.findings]
    if was_damaged:
        _drop_orphans(run)
    return run


def _moved_to(folder: Path, finding: Finding) -> Finding:
    """A witness of pickled objects lies in the run's folder, wherever that is now."""

    def moved(case: Case) -> Case:
        _, found, rest = case.path.rpartition("/repros/")
        file = folder.absolute() / "repros" / rest
        if isinstance(case, LiveCase) and found and file.with_suffix(".pt").exists():
            return replace(case, path=str(file))
        return case

    if smaller := finding.location.smaller:
        smaller = replace(smaller, witness=moved(smaller.witness))
    location = replace(finding.location, smaller=smaller)
    return replace(finding, witness=moved(finding.witness), location=location)


def evaluations(folder: Path) -> Iterator[Evaluation]:
    """One on a damaged line is simply run again."""
    entries = _entries(folder, lambda line: line.startswith(_EVALUATION))
    return (entry for _, entry in entries if isinstance(entry, Evaluation))


def _entries(
    folder: Path, wanted: Callable[[bytes], bool]
) -> Iterator[tuple[int, Header | Entry | None]]:
    """Each with the number of its line, and None for what is damaged."""
    path = folder / NAME
    if not path.is_file():
        raise InputError(f"{folder}: not a run's folder, since it has no {NAME}")
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip() or not wanted(line):
                continue
            try:
                # Not msgspec's parser, which refuses the lone surrogates of undecodable names.
                ((kind, data),) = json.loads(line, object_hook=migrations.upgrade).items()
                entry = _record(kind, data, path)
            except InputError:
                raise
            except _DAMAGE:
                if not line.endswith(b"\n"):
                    return  # it was being written when the run was killed
                entry = None
            yield number, entry


def _record(kind: str, data: Any, path: Path) -> Any:
    if kind == "run" and data["format"] > FORMAT:
        raise InputError(f"{path}: written in format {data['format']}; upgrade gradharness")
    return records.convert(data, _RECORDS[kind])


def _spare_header(folder: Path) -> Header:
    try:
        header: Header = _record("run", json.loads((folder / HEADER_NAME).read_bytes()), folder)
    except (OSError, *_DAMAGE) as error:
        raise InputError(
            f"{folder / NAME}:1: damaged, and {HEADER_NAME} cannot stand in for it"
        ) from error
    return header


def _drop_orphans(run: Run) -> None:
    """Takes out whatever refers to something that was on a damaged line."""
    run.results = {
        (case, target): result
        for (case, target), result in run.results.items()
        if case in run.cases and target in run.targets
    }

    def is_there(finding: Finding, member: Member) -> bool:
        result = run.results.get((member.case, finding.target._replace(runner=member.runner)))
        return result is not None and member.position < len(result.outcome.mismatches)

    run.findings = [
        replace(finding, members=tuple(m for m in finding.members if is_there(finding, m)))
        for finding in run.findings
        if finding.target in run.targets
    ]


def _restart(run: Run, header: Header) -> None:
    """A later header marks a resume, which keeps the results and redoes all that is not one."""
    run.header, run.findings, run.review, run.damaged = header, [], None, []


def _apply(run: Run, entry: Entry) -> None:
    match entry:
        case Case():
            run.cases[entry.id] = entry
        case Plan():
            run.plan = Plan(run.plan.positions | entry.positions) if run.plan else entry
        case TargetInfo():
            run.targets[entry.target] = entry
        case Result():
            # A later entry replaces an earlier one, as when triage finds a result to be flaky.
            run.results[entry.case, entry.target] = entry
        case Finding():
            run.findings.append(entry)
        case Review():
            run.review = entry
