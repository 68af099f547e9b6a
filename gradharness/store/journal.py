"""The journal: one JSON object on each line, appended as soon as it is known."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path
from typing import Any

from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding
from gradharness.core.result import Evaluation, Outcome, Result, Target, fields_of
from gradharness.store.run import Plan, Review, Run, TargetInfo

NAME = "journal.jsonl"
# Format 1 has no plan, no evaluations and one header, and is read by the same code.
FORMAT = 2

Entry = Case | Plan | TargetInfo | Result | Evaluation | Finding | Review

_KINDS = {
    Case: "case",
    Plan: "plan",
    TargetInfo: "target",
    Result: "result",
    Evaluation: "evaluation",
    Finding: "finding",
    Review: "review",
}
_EVALUATION = b'{"evaluation":'


class Journal:
    def __init__(
        self, header: dict[str, Any], file: FileIO | None = None, earlier: Run | None = None
    ) -> None:
        """With no file, it only builds the run. With `earlier`, it goes on from there."""
        self._file = file
        self._lock = threading.Lock()
        self._failure: OSError | None = None
        self.run = earlier or Run(header)
        self._write("run", header)
        _restart(self.run, header)

    def add(self, entry: Entry) -> None:
        with self._lock:
            self._write(_KINDS[type(entry)], entry)
            _apply(self.run, entry)

    def _write(self, kind: str, data: object) -> None:
        if self._file is None:
            return
        # After a write that failed halfway, another would bury the torn line in the file.
        if self._failure is not None:
            raise self._failure
        line = (json.dumps({kind: data}, separators=(",", ":"), default=fields_of) + "\n").encode()
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = error
            raise


def read(folder: Path) -> Run:
    """The run as it last stood. What triage evaluated on the way is no part of it."""
    run: Run | None = None
    for entry in _entries(folder, lambda line: not line.startswith(_EVALUATION)):
        if isinstance(entry, dict):
            _restart(run := run or Run(entry), entry)
        elif run is None:
            raise InputError(f"{folder / NAME}:1: damaged: it does not start with a run's header")
        else:
            _apply(run, entry)
    if run is None:
        raise InputError(f"{folder / NAME}: empty")
    return run


def evaluations(folder: Path) -> Iterator[Evaluation]:
    entries = _entries(folder, lambda line: line.startswith(_EVALUATION))
    return (entry for entry in entries if isinstance(entry, Evaluation))


def _entries(folder: Path, wanted: Callable[[bytes], bool]) -> Iterator[Entry | dict[str, Any]]:
    path = folder / NAME
    if not path.is_file():
        raise InputError(f"{folder}: not a run's folder, since it has no {NAME}")
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip() or not wanted(line):
                continue
            try:
                ((kind, data),) = json.loads(line.decode("utf-8-sig", "replace")).items()
                newer = kind == "run" and data["format"] > FORMAT
                entry = _parse(kind, data)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                if line.endswith(b"\n"):
                    raise InputError(f"{path}:{number}: damaged: {error!r}") from error
                return  # a last line with no end was being written when the run was killed
            if newer:
                raise InputError(f"{path}: written in format {data['format']}; upgrade gradharness")
            yield entry


def _parse(kind: str, data: Any) -> Entry | dict[str, Any]:
    match kind:
        case "run":
            return dict(data)
        case "case":
            return Case.from_json(data)
        case "plan":
            return Plan(**data)
        case "target":
            return TargetInfo(**{**data, "target": Target(*data["target"])})
        case "result":
            return Result(data["case"], Target(*data["target"]), Outcome.from_json(data["outcome"]))
        case "evaluation":
            digest, target, fresh, outcome = data
            return Evaluation(digest, Target(*target), fresh, Outcome.from_json(outcome))
        case "finding":
            return Finding.from_json(data)
        case "review":
            return Review(**data)
    raise KeyError(kind)


def _restart(run: Run, header: dict[str, Any]) -> None:
    """A later header marks a resume, which keeps the results and makes the findings anew."""
    run.header, run.findings, run.review = header, [], None


def _apply(run: Run, entry: Entry) -> None:
    match entry:
        case Case():
            run.cases[entry.id] = entry
        case Plan():
            run.plan = entry
        case TargetInfo():
            run.targets[entry.target] = entry
        case Result():
            # A later entry replaces an earlier one, as when triage finds a result to be flaky.
            run.results[entry.case, entry.target] = entry
        case Finding():
            run.findings.append(entry)
        case Review():
            run.review = entry
