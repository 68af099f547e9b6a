"""A baseline: the findings and the coverage of a run that someone has accepted."""

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from gradharness.core import limits
from gradharness.core.case import Case, Origin
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Severity, State
from gradharness.core.result import COMPARED, Mismatch, Outcome, Status, Target
from gradharness.store.presence import presence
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
    # The oldest torch in the accepted run that no longer had it. Earlier releases wrote none.
    fixed_in: str = ""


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
    # Earlier releases wrote none.
    unchecked: tuple[str, ...] = ()


@dataclass(frozen=True)
class Baseline:
    findings: list[Finding]
    coverage: set[tuple[str, Target]]
    id_scheme: int
    # For the id of each finding that a later torch was seen not to have, that torch.
    fixed_in: dict[str, str] = field(default_factory=dict)
    # By name, what a watched program compiled and could not be judged.
    unchecked: frozenset[str] = frozenset()

    @property
    def digest(self) -> str:
        """Equal for baselines that accept the same, wherever and however their files were saved."""
        accepted = sorted((finding.id, finding.target) for finding in self.findings)
        parts = [accepted, sorted(self.coverage), *sorted(self.fixed_in.items())]
        parts += sorted(self.unchecked)
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def from_run(run: Run) -> Baseline:
    sightings, fixes = defaultdict(list), defaultdict(list)
    for finding in run.findings:
        sightings[finding.id, finding.target.device].append(finding)
    for (name, _), alike in sightings.items():
        fixes[name].append(presence(run, alike).first_fixed.partition("+")[0])
    return Baseline(
        [finding for finding in run.findings if finding.present],
        {
            (run.cases[result.case].lasting_id, result.target)
            for result in run.results.values()
            if result.outcome.status in COMPARED
        },
        run.header.id_scheme,
        # A fix on one device says nothing of another that had the fault.
        {name: max(versions, key=Version) for name, versions in fixes.items() if all(versions)},
        frozenset(case.lasting_id for case in run.unjudged),
    )


def write(baseline: Baseline, path: Path) -> None:
    if path.exists() and path.stat().st_size:
        try:
            _document(path)
        except InputError as error:
            raise InputError(f"--out {error}. It was left as it is.") from error
    findings = sorted(baseline.findings, key=lambda finding: (finding.target, finding.id))
    accepted = [_stored(f, baseline.fixed_in.get(f.id, ""), path.parent) for f in findings]
    coverage, unchecked = _grouped(baseline.coverage), tuple(sorted(baseline.unchecked))
    file = _File(FORMAT, baseline.id_scheme, accepted, coverage, unchecked)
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
    findings = [_restored(old, path.parent) for old in file.findings]
    fixed_in = {old.finding: old.fixed_in for old in file.findings if old.fixed_in}
    return Baseline(findings, coverage, file.id_scheme, fixed_in, frozenset(file.unchecked))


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
    values = ((each, getattr(record, each.name)) for each in fields(record))
    return {each.name: value for each, value in values if value != each.default}


def _stored(finding: Finding, fixed_in: str, folder: Path) -> _Accepted:
    witness = finding.witness
    if witness.watched:  # a baseline is shared, and only the program itself can show it again
        why = "it is a call of a watched program"
        witness = Case(witness.lasting_id, "", Origin.USER, name=witness.name, omitted=(why,))
    # Only a user's case can have neighbours to import.
    has_file = witness.origin is Origin.USER and witness.path
    path = os.path.relpath(witness.path, folder) if has_file else ""
    return _Accepted(
        *(finding.id, *finding.target, finding.title, finding.severity),
        finding.trigger,
        finding.grad_related,
        # Error messages are left out: they hold paths, and change from one build to the next.
        replace(finding.mismatch, expected="", actual="", numbers=""),
        replace(witness, path=path, dependencies="", words=()),
        fixed_in,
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
