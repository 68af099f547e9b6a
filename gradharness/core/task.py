"""What a worker can be asked to do."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

from gradharness.core.case import KINDS, Case


@dataclass(frozen=True)
class Compare:
    """Run a case eagerly and compiled, and say what differs."""

    kind: ClassVar[str] = "compare"
    case: Case
    # Settings of the compiler to turn off, in the search for one that a fault goes away with.
    turned_off: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return _digest(self.case.digest, self.turned_off) if self.turned_off else self.case.digest


@dataclass(frozen=True)
class ListParts:
    """Run a case eagerly, and list the modules, contexts and statements that it goes through."""

    kind: ClassVar[str] = "list parts"
    case: Case

    @property
    def digest(self) -> str:
        return _digest(self.kind, self.case.digest)


@dataclass(frozen=True)
class RunScript:
    """Run a script as a person would. Exit status 0 is `agree`, and 1 is `mismatch`."""

    kind: ClassVar[str] = "run script"
    source: str
    # The case file that it was made from, if any, whose neighbours it may import.
    path: str = ""
    arguments: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return _digest(self.kind, self.source, self.path, self.arguments)


@dataclass(frozen=True)
class Grow:
    """Grow one program for `--fuzz`."""

    kind: ClassVar[str] = "grow"
    seed: str

    @property
    def digest(self) -> str:
        return _digest(self.kind, self.seed)


Task = Compare | ListParts | RunScript | Grow


def from_json(fields: dict[str, Any]) -> Task:
    """For a worker, which has no msgspec and can trust what it is sent."""

    def record(kinds: dict[str, Any], fields: dict[str, Any]) -> Any:
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        del values["kind"]
        return kinds[fields["kind"]](**values)

    if "case" in fields:
        fields = fields | {"case": record(KINDS, fields["case"])}
    task: Task = record({each.kind: each for each in get_args(Task)}, fields)
    return task


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]
