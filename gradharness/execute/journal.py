"""The journal: one JSON object on each line, appended as soon as it is known."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from gradharness.case import Case
from gradharness.errors import InputError
from gradharness.finding import Finding
from gradharness.record import Review, Run, TargetInfo
from gradharness.result import Outcome, Result, Target

NAME = "journal.jsonl"
FORMAT = 1

Entry = Case | TargetInfo | Result | Finding | Review

_KINDS = {
    Case: "case",
    TargetInfo: "target",
    Result: "result",
    Finding: "finding",
    Review: "review",
}


class Journal:
    def __init__(self, file: TextIO, header: dict[str, Any]) -> None:
        self._file = file
        self.run = Run(header)
        self._write("run", header)

    def add(self, entry: Entry) -> None:
        self._write(_KINDS[type(entry)], asdict(entry))
        _apply(self.run, entry)

    def _write(self, kind: str, data: dict[str, Any]) -> None:
        self._file.write(json.dumps({kind: data}, separators=(",", ":")) + "\n")
        self._file.flush()


def read(folder: Path) -> Run:
    path = folder / NAME
    if not path.is_file():
        raise InputError(f"{folder}: not a run's folder, since it has no {NAME}")
    run: Run | None = None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            try:
                ((kind, data),) = json.loads(line).items()
                if run is None:
                    run = Run(_checked_header(path, data))
                else:
                    _apply(run, _parse(kind, data))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                # A last line with no end was being written when the run was killed.
                if line.endswith("\n"):
                    raise InputError(f"{path}:{number}: damaged: {error!r}") from error
    if run is None:
        raise InputError(f"{path}: empty")
    return run


def _checked_header(path: Path, header: dict[str, Any]) -> dict[str, Any]:
    if header["format"] > FORMAT:
        raise InputError(f"{path}: written in format {header['format']}; upgrade gradharness")
    return header


def _parse(kind: str, data: dict[str, Any]) -> Entry:
    match kind:
        case "case":
            return Case.from_json(data)
        case "target":
            return TargetInfo(**{**data, "target": Target(*data["target"])})
        case "result":
            return Result(data["case"], Target(*data["target"]), Outcome.from_json(data["outcome"]))
        case "finding":
            return Finding.from_json(data)
        case "review":
            return Review(**data)
    raise KeyError(kind)


def _apply(run: Run, entry: Entry) -> None:
    match entry:
        case Case():
            run.cases[entry.id] = entry
        case TargetInfo():
            run.targets[entry.target] = entry
        case Result():
            # A later entry replaces an earlier one, as when triage finds a result to be flaky.
            run.results[entry.case, entry.target] = entry
        case Finding():
            run.findings.append(entry)
        case Review():
            run.review = entry
