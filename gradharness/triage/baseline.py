"""A baseline: the findings and the coverage of a run that someone has accepted."""

from __future__ import annotations

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from gradharness.core import limits
from gradharness.core.case import Case, Origin
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Severity, State
from gradharness.core.result import COMPARED, Mismatch, Outcome, Status, Target
from gradharness.store.run import Run
from gradharness.store.textfile import read_text
from gradharness.triage.grouping import ID_SCHEME

FORMAT = 1
_MARK = "gradharness_baseline"


@dataclass(frozen=True)
class Baseline:
    findings: list[Finding] = field(default_factory=list)
    coverage: set[tuple[str, Target]] = field(default_factory=set)
    id_scheme: int = ID_SCHEME

    @property
    def digest(self) -> str:
        """Equal for baselines that accept the same, wherever and however their files were saved."""
        accepted = sorted((finding.id, finding.target) for finding in self.findings)
        return hashlib.sha256(json.dumps([accepted, sorted(self.coverage)]).encode()).hexdigest()


def from_run(run: Run) -> Baseline:
    return Baseline(
        [finding for finding in run.findings if finding.present],
        {key for key, result in run.results.items() if result.outcome.status in COMPARED},
        run.header["id_scheme"],
    )


def write(baseline: Baseline, path: Path) -> None:
    if path.exists() and path.stat().st_size:
        try:
            _document(path)
        except InputError as error:
            raise InputError(f"--out {error}. It was left as it is.") from error
    findings = sorted(baseline.findings, key=lambda finding: (finding.target, finding.id))
    document = {
        _MARK: FORMAT,
        "id_scheme": baseline.id_scheme,
        "findings": [_stored(finding, path.parent) for finding in findings],
        "coverage": _grouped(baseline.coverage),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not cost the old baseline.
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path) -> Baseline:
    document = _document(path)
    try:
        coverage = {
            (case, Target(runner, group["device"], group["env"]))
            for group in document["coverage"]
            for runner in group["runners"]
            for case in group["cases"]
        }
        findings = [_restored(entry, path.parent) for entry in document["findings"]]
        return Baseline(findings, coverage, document["id_scheme"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: damaged baseline, at {error!r}; make it again") from error


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path, limits.BASELINE_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not a baseline: {error.msg}") from error
    if not isinstance(document, dict) or _MARK not in document:
        raise InputError(f"{path}: not a baseline; `gradharness baseline` makes one")
    if document[_MARK] != FORMAT:
        raise InputError(f"{path}: written in format {document[_MARK]}; upgrade gradharness")
    return document


def _stored(finding: Finding, folder: Path) -> dict[str, Any]:
    """The finding with nothing of this machine or this run in it, so that it diffs well."""
    witness, mismatch = finding.witness, finding.mismatch
    # Only a user's case can have neighbours to import.
    path = os.path.relpath(witness.path, folder) if witness.origin is Origin.USER else ""
    return {
        "finding": finding.id,
        **finding.target._asdict(),
        "title": finding.title,
        "severity": finding.severity,
        "trigger": finding.trigger,
        "grad_related": finding.grad_related,
        # Error messages are left out: they hold paths, and change from one build to the next.
        "mismatch": asdict(replace(mismatch, expected="", actual="")),
        # Without the fields that format 1 lacks, which a witness does not need to be run.
        "witness": {
            key: value
            for key, value in asdict(replace(witness, path=path)).items()
            if key not in ("beyond", "words")
        },
    }


def _restored(entry: dict[str, Any], folder: Path) -> Finding:
    witness = Case.from_json(entry["witness"])
    if witness.path:
        witness = replace(witness, path=os.path.abspath(folder / witness.path))
    mismatch = Mismatch.from_json(entry["mismatch"])
    return Finding(
        id=entry["finding"],
        title=entry["title"],
        target=Target(entry["runner"], entry["device"], entry["env"]),
        symptom=mismatch.symptom,
        trigger=tuple(entry["trigger"]),
        severity=Severity(entry["severity"]),
        grad_related=entry["grad_related"],
        witness=witness,
        outcome=Outcome(Status.MISMATCH, "as accepted"),
        mismatch=mismatch,
        state=State.ACCEPTED,
    )


def _grouped(coverage: set[tuple[str, Target]]) -> list[dict[str, Any]]:
    """Each case once for each device and environment, under the runners that compared it."""
    runners = defaultdict(list)
    for case, target in sorted(coverage):
        runners[target.env, target.device, case].append(target.runner)
    groups = defaultdict(list)
    for (env, device, case), names in runners.items():
        groups[env, device, tuple(names)].append(case)
    return [
        {"env": env, "device": device, "runners": names, "cases": cases}
        for (env, device, names), cases in sorted(groups.items())
    ]
