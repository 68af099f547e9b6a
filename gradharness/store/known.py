"""Known differences: TOML entries that label findings. They hide nothing."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from gradharness.core import limits, runner_names
from gradharness.core.case import curated_folder
from gradharness.core.errors import InputError
from gradharness.core.finding import Change, Diagnosis, Known, Label
from gradharness.grammar.tree import RETIRED
from gradharness.grammar.trigger import WORDS
from gradharness.store.migrations.known import change_in
from gradharness.store.textfile import read_text
from gradharness.worker.compare.aspects import ASPECTS

# Format 2 adds `first_seen` and `fixed_in`; format 3 `change` and `origin`; and format 4
# `absent_in`, and the entry's own keys in a match.
FORMAT = 4


class Mark(NamedTuple):
    library: str
    version: Version

    def __str__(self) -> str:
        return f"{self.library} {self.version}"


class Match(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """One way in which an entry shows. Every key that is given must hold."""

    finding: str = ""
    symptom: str = ""
    trigger: frozenset[str] | None = None
    case: str = ""
    # Text that the compiled side's error holds.
    message: str = ""
    # Where the compiler raised it, as a mismatch's `origin` begins.
    origin: str = ""
    # A case that gives the finding, so that a run which holds it can tell that the entry is stale.
    example: str = ""
    # What that case showed when it was diagnosed on the torch `tried_on`. They match nothing.
    tried_on: str = ""
    warned: bool | None = None
    hits: tuple[str, ...] = ()
    goes_away_with: str = ""

    def __post_init__(self) -> None:
        _strip(self)
        if self.trigger:
            self.trigger = frozenset("operator" if w in RETIRED else w for w in self.trigger)
        for word in sorted((self.trigger or set()) - WORDS):
            raise _bad(
                "trigger", f"unknown word {word!r}; the words are {', '.join(sorted(WORDS))}"
            )
        if self.finding and not re.fullmatch(r"gh-[0-9a-f]+", self.finding):
            raise _bad("finding", f"{self.finding!r} is not an id from findings.csv")
        if self.symptom and self.symptom.partition(":")[0] not in ASPECTS:
            raise _bad("symptom", f"must start with an aspect: {', '.join(ASPECTS.names)}")
        narrowed = self.trigger is not None or self.case or self.message or self.origin
        if not self.finding and not (self.symptom and narrowed):
            raise _bad(
                "symptom",
                "too wide: give finding, or symptom with trigger, case, message or origin",
            )
        if (self.hits or self.goes_away_with) and not self.tried_on:
            raise _bad("tried_on", "is required beside 'hits' and 'goes_away_with'")
        _mark("tried_on", self.tried_on)
        try:
            self.hits = runner_names.distinct(self.hits)
        except InputError as error:
            raise _bad("hits", str(error)) from error

    @property
    def diagnosis(self) -> Diagnosis:
        stored = bool(self.tried_on)
        return Diagnosis(self.warned, self.hits, self.goes_away_with, self.tried_on, stored)


class Entry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, dict=True):
    name: str
    label: str
    reason: str
    runner: str
    # Ranges, outside which the entry says nothing.
    torch: str = ""
    thunder: str = ""
    # Versions, by which it goes on labelling its fault in releases that are yet to come.
    first_seen: str = ""
    fixed_in: str = ""
    absent_in: str = ""
    link: str = ""
    evidence: str = ""
    change: Change | None = None
    workaround: str = ""
    searched: str = ""
    match: list[Match] = []

    def __post_init__(self) -> None:
        _strip(self)
        for field in msgspec.structs.fields(self):
            if field.required and not getattr(self, field.name):
                raise _bad(field.name, "is required")
        if not (self.torch or self.first_seen):
            raise _bad("first_seen", "is required, unless 'torch' gives a range")
        self.since, self.fix = (
            _mark("first_seen", self.first_seen),
            _mark("fixed_in", self.fixed_in),
        )
        since, fix = self.since, self.fix
        if since and fix and since.library == fix.library and fix.version <= since.version:
            raise _bad("fixed_in", f"must be later than first_seen, which is {since}")
        if self.label.lower() not in (Label.BUG, Label.LIMITATION, Label.INTENDED):
            raise _bad("label", f"must be 'bug', 'limitation' or 'intended', not {self.label!r}")
        label = Label(self.label.lower())
        if label is not Label.BUG and not (self.evidence or self.link):
            raise _bad("evidence", f"the label {label} needs the doc or source that says so")
        if self.link and not re.fullmatch(r"https?://\S+", self.link):
            raise _bad("link", "must be an http or https address")
        try:
            self.runner = runner_names.canonical(self.runner)
        except InputError as error:
            raise _bad("runner", str(error)) from error
        self.file, self.is_built_in = "", False
        self.known = Known(
            self.name,
            label,
            self.reason,
            self.link,
            self.evidence,
            " ".join(filter(None, [self.change.sentence if self.change else "", self.workaround])),
            str(since or ""),
            str(fix or ""),
            self.searched,
            torch=self.torch,
            change=self.change,
            absent_in=str(_mark("absent_in", self.absent_in) or ""),
        )
        ranges = {"torch": self.torch, "thunder": self.thunder}
        self.versions = {key: _range(key, text) for key, text in ranges.items() if text}


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1, 2, 3, 4] = 1
    # Read one by one, so that an error can name its entry.
    known: list[dict[str, Any]] = []


def load(path: Path) -> list[Entry]:
    place, entries = str(path), []
    try:
        file = msgspec.toml.decode(read_text(path, limits.KNOWN_BYTES), type=_Document)
        for number, table in enumerate(file.known, 1):
            place = f"{path}: entry {number} ({table.get('name', 'no name')})"
            for entry in of_table(table):
                entry.file, entry.is_built_in = path.name, path.parent == curated_folder()
                if file.format < 3 and not entry.change:
                    entry.known = replace(entry.known, change=change_in(entry.workaround))
                entries.append(entry)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}. docs/known.md lists the keys.") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    return entries


def of_table(table: dict[str, Any]) -> list[Entry]:
    """Several if some matches have another runner, range or reason than the table's own."""
    own = {key: value for key, value in table.items() if key in Match.__struct_fields__}
    shared = {key: value for key, value in table.items() if key not in own}
    matches = msgspec.convert(shared.pop("match", []), list[dict[str, Any]])
    alike: dict[str, dict[str, Any]] = {}
    for match in [own, *matches] if own or not matches else matches:
        keys = {key: value for key, value in match.items() if key in Match.__struct_fields__}
        other = {key: value for key, value in sorted(match.items()) if key not in keys}
        alike.setdefault(repr(other), shared | other | {"match": []})["match"].append(keys)
    return [msgspec.convert(each, Entry) for each in alike.values()]


def _strip(record: msgspec.Struct) -> None:
    for key, value in msgspec.structs.asdict(record).items():
        setattr(record, key, value.strip() if isinstance(value, str) else value)


def _mark(key: str, text: str) -> Mark | None:
    if not text:
        return None
    if not (found := re.fullmatch(r"(?:(torch|thunder)\s+)?(\d+(?:\.\d+)+)", text.lower())):
        raise _bad(key, f"{text!r} is not a release such as '2.14' or 'thunder 0.2.7'")
    return Mark(found[1] or "torch", Version(found[2]))


def _range(key: str, text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier as error:
        raise _bad(key, f"{text!r} is not a version range such as '>=2.8,<2.14'") from error


def _bad(key: str, cause: str) -> ValueError:
    return ValueError(f"key {key!r}: {cause}")
