"""The plain values that an aspect's comparison and a `Pair` exchange."""

from enum import IntEnum
from typing import NamedTuple


class Reached(IntEnum):
    """How far both sides of a call got."""

    CALL = 0
    RETURN = 1
    BACKWARD = 2


class Difference(NamedTuple):
    """What a comparison yields. It becomes a `Mismatch` of that call and aspect."""

    kind: str
    where: str
    expected: object
    actual: object
    access: str = ""
    gap: float = 0.0
    numbers: str = ""
    error: float | None = None
    not_finite: int = 0
    origin: str = ""
    fails_same: bool | None = None
