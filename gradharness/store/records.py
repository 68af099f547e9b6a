"""Checks stored JSON against the dataclass that it was written from."""

from typing import Any, TypeVar

import msgspec

from gradharness.core.case import KINDS, Case

Record = TypeVar("Record")


def convert(data: Any, cls: type[Record]) -> Record:
    return msgspec.convert(data, cls, dec_hook=_other)


def _other(cls: type, data: Any) -> Any:
    """For the types that msgspec does not know: a case of any kind, and a path."""
    if cls is not Case:
        return cls(data)
    if not isinstance(data, dict) or data.get("kind") not in KINDS:
        raise ValueError(f"a case must be of one of the kinds {', '.join(KINDS)}")
    return msgspec.convert(data, KINDS[data["kind"]])
