"""A baseline: the findings and the coverage of a run that someone has accepted."""

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import msgspec

from gradharness.core import limits
from gradharness.core.case import Case, Origin
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Severity, State
from gradharness.core.result import COMPARED, Mismatch, Outcome, Status, Target
from gradharness.store.run import Run
from gradharness.store.textfile import read_text

FORMAT = 1


@dataclass(frozen=True)
class _Accepted:
    """A finding with nothing of one machine or one run in it, so that it diffs well."""

    finding: str
    runner: str
    device: str
    env: str
    title: str
    severity: Severity
    trigger: tuple[str, ...]
    grad_related: bool
    mismatch: Mismatch
    witness: Case


@dataclass(frozen=True)
class _Covered:
    env: str
    device: str
    runners: tuple[str, ...]
    cases: list[str]


@dataclass(frozen=True)
class _Marked:
    gradharness_baseline: int


@dataclass(frozen=True)
class _File(_Marked):
    id_scheme: int
    findings: list[_Accepted]
    coverage: list[_Covered]


@dataclass(frozen=True)
class Baseline:
    findings: list[Finding]
    coverage: set[tuple[str, Target]]
    id_scheme: int

    @property
    def digest(self) -> str:
        """Equal for baselines that accept the same, wherever and however their files were saved."""
        accepted = sorted((finding.id, finding.target) for finding in self.findings)
        return hashlib.sha256(json.dumps([accepted, sorted(self.coverage)]).encode()).hexdigest()


def from_run(run: Run) -> Baseline:
    return Baseline(
        [finding for finding in run.findings if finding.present],
        {key for key, result in run.results.items() if result.outcome.status in COMPARED},
        run.header.id_scheme,
    )


def write(baseline: Baseline, path: Path) -> None:
    if path.exists() and path.stat().st_size:
        try:
            _document(path)
        except InputError as error:
            raise InputError(f"--out {error}. It was left as it is.") from error
    findings = sorted(baseline.findings, key=lambda finding: (finding.target, finding.id))
    accepted = [_stored(finding, path.parent) for finding in findings]
    file = _File(FORMAT, baseline.id_scheme, accepted, _grouped(baseline.coverage))
    path.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not cost the old baseline.
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(json.dumps(file, indent=1, default=_set_fields) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path) -> Baseline:
    try:
        file = msgspec.convert(_document(path), _File)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: damaged baseline: {error}; make it again") from error
    coverage = {
        (case, Target(runner, group.device, group.env))
        for group in file.coverage
        for runner in group.runners
        for case in group.cases
    }
    return Baseline(
        [_restored(old, path.parent) for old in file.findings], coverage, file.id_scheme
    )


def _document(path: Path) -> Any:
    try:
        document = json.loads(read_text(path, limits.BASELINE_BYTES))
        written_in = msgspec.convert(document, _Marked).gradharness_baseline
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not a baseline: {error.msg}") from error
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a baseline; `gradharness baseline` makes one") from error
    if written_in != FORMAT:
        raise InputError(f"{path}: written in format {written_in}; upgrade gradharness")
    return document


def _set_fields(record: Any) -> dict[str, Any]:
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {field.name: value for field, value in values if value != field.default}


def _stored(finding: Finding, folder: Path) -> _Accepted:
    witness = finding.witness
    # Only a user's case can have neighbours to import.
    path = os.path.relpath(witness.path, folder) if witness.origin is Origin.USER else ""
    return _Accepted(
        *(finding.id, *finding.target, finding.title, finding.severity),
        finding.trigger,
        finding.grad_related,
        # Error messages are left out: they hold paths, and change from one build to the next.
        replace(finding.mismatch, expected="", actual="", numbers=""),
        replace(witness, path=path, dependencies="", words=()),
    )


def _restored(old: _Accepted, folder: Path) -> Finding:
    path = old.witness.path and os.path.abspath(folder / old.witness.path)
    return Finding(
        id=old.finding,
        title=old.title,
        target=Target(old.runner, old.device, old.env),
        symptom=old.mismatch.symptom,
        trigger=old.trigger,
        severity=old.severity,
        grad_related=old.grad_related,
        witness=replace(old.witness, path=path),
        outcome=Outcome(Status.MISMATCH, "as accepted"),
        mismatch=old.mismatch,
        state=State.ACCEPTED,
    )


def _grouped(coverage: set[tuple[str, Target]]) -> list[_Covered]:
    """Each case once for each device and environment, under the runners that compared it."""
    runners = defaultdict(list)
    for case, target in sorted(coverage):
        runners[target.env, target.device, case].append(target.runner)
    groups = defaultdict(list)
    for (env, device, case), names in runners.items():
        groups[env, device, tuple(names)].append(case)
    return [_Covered(*key, cases) for key, cases in sorted(groups.items())]
