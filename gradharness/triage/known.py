"""Known differences: TOML entries that label findings. They hide nothing."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gradharness.core import limits, runner_names
from gradharness.core.case import Origin
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, Known, Label
from gradharness.core.result import COMPARED, Aspect
from gradharness.store.run import Run
from gradharness.store.textfile import read_text
from gradharness.triage import trigger

FORMAT = 1

_LIBRARIES = ("torch", "thunder")
_REQUIRED = ("name", "label", "runner", "torch", "reason")
_TEXT_KEYS = (*_REQUIRED, "thunder", "link", "evidence", "workaround")
_MATCH_KEYS = ("finding", "symptom", "trigger", "case", "message", "example")


@dataclass(frozen=True)
class Match:
    """One way in which an entry shows. Every field that is given must hold."""

    finding: str = ""
    symptom: str = ""
    trigger: frozenset[str] | None = None
    case: str = ""
    # A case that gives the finding, so that a run which holds it can tell that the entry is stale.
    example: str = ""
    # Text that the compiled side's error holds.
    message: str = ""

    def holds(self, finding: Finding) -> bool:
        if self.finding not in ("", finding.id):
            return False
        if self.symptom and not f"{finding.symptom}:".startswith(f"{self.symptom}:"):
            return False
        if self.case and not fnmatchcase(finding.witness.id, self.case):
            return False
        if self.message not in finding.mismatch.actual:
            return False
        if self.trigger is None:
            return True
        if finding.witness.origin is Origin.GENERATED:
            return self.trigger == set(finding.trigger)
        # A file is not shrunk, so it uses more than the fault needs.
        return bool(self.trigger) and self.trigger <= set(finding.trigger)


@dataclass(frozen=True)
class Entry:
    known: Known
    file: str
    runner: str
    versions: Mapping[str, SpecifierSet]
    matches: tuple[Match, ...]

    def applies(self, runner: str, versions: Mapping[str, str]) -> bool:
        return runner == self.runner and all(
            _in_range(versions.get(library, ""), allowed)
            for library, allowed in self.versions.items()
        )

    def names(self, case: str) -> bool:
        """Whether it says that this case fails, as opposed to how it would if it did."""
        return any(fnmatchcase(case, match.example or match.case) for match in self.matches)

    def covers(self, finding: Finding, run: Run) -> bool:
        applies = self.applies(finding.target.runner, run.targets[finding.target].versions)
        return applies and any(match.holds(finding) for match in self.matches)


def label(finding: Finding, entries: Iterable[Entry], run: Run) -> Known:
    return next((entry.known for entry in entries if entry.covers(finding, run)), Known())


def stale(entries: Iterable[Entry], findings: Sequence[Finding], run: Run) -> list[Entry]:
    """The entries that this run put to the test, and that matched nothing."""
    compared = [
        (case, target.runner, run.targets[target].versions)
        for (case, target), result in run.results.items()
        if result.outcome.status in COMPARED
    ]

    def tested(entry: Entry) -> bool:
        patterns = {match.example or match.case or "*" for match in entry.matches}
        return any(
            runner == entry.runner
            and any(fnmatchcase(case, pattern) for pattern in patterns)
            and entry.applies(runner, versions)
            for case, runner, versions in compared
        )

    return [e for e in entries if not any(e.covers(f, run) for f in findings) and tested(e)]


def load(path: Path) -> list[Entry]:
    try:
        document = tomllib.loads(read_text(path, limits.KNOWN_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    _only_keys(str(path), document, ("format", "known"))
    if document.get("format", FORMAT) != FORMAT:
        raise InputError(f"{path}: key 'format': this release reads format {FORMAT}")
    entries = []
    for number, table in enumerate(_tables(str(path), document, "known", "[[known]]"), 1):
        name = f" ({table['name']})" if isinstance(table.get("name"), str) else ""
        entries.append(_entry(f"{path}: entry {number}{name}", path.name, table))
    return entries


def _entry(place: str, file: str, table: dict[str, Any]) -> Entry:
    _only_keys(place, table, (*_TEXT_KEYS, *_MATCH_KEYS, "match"))
    text = {key: _text(place, table, key) for key in _TEXT_KEYS}
    for key in _REQUIRED:
        if not text[key]:
            raise _bad(place, key, "is required")
    if text["label"].lower() not in (Label.BUG, Label.INTENDED):
        raise _bad(place, "label", f"must be 'bug' or 'intended', not {text['label']!r}")
    label = Label(text["label"].lower())
    if label is Label.INTENDED and not (text["evidence"] or text["link"]):
        raise _bad(place, "evidence", "an intended difference needs the doc or source that says so")
    if text["link"] and not re.fullmatch(r"https?://\S+", text["link"]):
        raise _bad(place, "link", "must be an http or https address")
    try:
        runner = runner_names.canonical(text["runner"])
    except InputError as error:
        raise _bad(place, "runner", str(error)) from error
    versions = {key: _range(place, key, text[key]) for key in _LIBRARIES if text[key]}

    tables = _tables(place, table, "match", "[[known.match]]")
    inline = {key: table[key] for key in _MATCH_KEYS if key in table}
    matches = tuple(
        _match(place, match) for match in [inline] * bool(inline or not tables) + tables
    )
    known = Known(
        text["name"], label, text["reason"], text["link"], text["evidence"], text["workaround"]
    )
    return Entry(known, file, runner, versions, matches)


def _match(place: str, table: dict[str, Any]) -> Match:
    _only_keys(place, table, _MATCH_KEYS)
    finding, symptom, case, example, message = (
        _text(place, table, key) for key in ("finding", "symptom", "case", "example", "message")
    )
    words = table.get("trigger")
    if words is not None:
        if not isinstance(words, list):
            raise _bad(place, "trigger", "must be a list of words")
        for word in words:
            if not isinstance(word, str) or word not in trigger.WORDS:
                known = ", ".join(sorted(trigger.WORDS))
                raise _bad(place, "trigger", f"unknown word {word!r}; the words are {known}")
    if finding and not re.fullmatch(r"gh-[0-9a-f]+", finding):
        raise _bad(place, "finding", f"{finding!r} is not an id from findings.csv")
    if symptom and symptom.partition(":")[0] not in list(Aspect):
        raise _bad(place, "symptom", f"must start with an aspect: {', '.join(Aspect)}")
    if not finding and not (symptom and (words is not None or case or message)):
        narrowed = "symptom with trigger, case or message"
        raise _bad(place, "symptom", f"too wide: give finding, or {narrowed}")
    needed = None if words is None else frozenset(words)
    return Match(finding, symptom, needed, case, example, message)


def _tables(place: str, table: dict[str, Any], key: str, header: str) -> list[dict[str, Any]]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise _bad(place, key, f"must be a list of tables, each headed {header}")
    return value


def _only_keys(place: str, table: dict[str, Any], allowed: Sequence[str]) -> None:
    for key in table:
        if key not in allowed:
            raise _bad(place, key, f"unknown; the keys are {', '.join(allowed)}")


def _text(place: str, table: dict[str, Any], key: str) -> str:
    value = table.get(key, "")
    if not isinstance(value, str):
        raise _bad(place, key, f"must be a string in quotes, not {value!r}")
    return value.strip()


def _range(place: str, key: str, text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier as error:
        raise _bad(place, key, f"{text!r} is not a version range such as '>=2.8,<2.14'") from error


def _in_range(version: str, allowed: SpecifierSet) -> bool:
    try:
        # A nightly of 2.14 counts as 2.14, although by the standard it sorts before it.
        return Version(Version(version).base_version) in allowed
    except InvalidVersion:
        return False


def _bad(place: str, key: str, cause: str) -> InputError:
    return InputError(f"{place}: key {key!r}: {cause}")
