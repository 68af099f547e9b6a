"""The journal: one JSON object on each line, appended as soon as it is known."""

import json
import threading
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path

import msgspec

from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding
from gradharness.core.result import Evaluation, Result, fields_of
from gradharness.store import migrations
from gradharness.store.run import Header, Plan, Review, Run, TargetInfo

NAME = "journal.jsonl"
FORMAT = 3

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
_KINDS = {record: kind for kind, record in _RECORDS.items()}
_EVALUATION = b'{"evaluation":'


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
        if isinstance(entry, Header):
            _restart(run := run or Run(entry), entry)
        elif run is None:
            raise InputError(f"{folder / NAME}:1: damaged: it does not start with a run's header")
        else:
            _apply(run, entry)
    if run is None:
        raise InputError(f"{folder / NAME}: empty")
    run.findings = [migrations.with_script(finding, folder) for finding in run.findings]
    return run


def evaluations(folder: Path) -> Iterator[Evaluation]:
    entries = _entries(folder, lambda line: line.startswith(_EVALUATION))
    return (entry for entry in entries if isinstance(entry, Evaluation))


def _entries(folder: Path, wanted: Callable[[bytes], bool]) -> Iterator[Header | Entry]:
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
                if kind == "run" and data["format"] > FORMAT:
                    raise InputError(
                        f"{path}: written in format {data['format']}; upgrade gradharness"
                    )
                yield msgspec.convert(data, _RECORDS[kind], dec_hook=lambda cls, text: cls(text))
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                if line.endswith(b"\n"):
                    raise InputError(f"{path}:{number}: damaged: {error!r}") from error
                return  # a last line with no end was being written when the run was killed


def _restart(run: Run, header: Header) -> None:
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
