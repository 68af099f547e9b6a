"""An exception, as plain values that are the same from run to run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gradharness import limits

_VARYING = re.compile(r"(?<=0x)[0-9a-f]{6,}|(?<=gradharness_case_)\d+")


@dataclass(frozen=True)
class Failure:
    stage: str  # "build", "call" or "backward"
    type: str
    message: str
    refused: bool = False


def chain(error: BaseException) -> Iterator[BaseException]:
    """The error and then what it wraps, since dynamo wraps whatever a backend raises."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = getattr(link, "inner_exception", None) or link.__cause__


def describe(error: BaseException) -> str:
    text = _VARYING.sub("_", f"{type(error).__name__}: {str(error).strip()}")
    if len(text) > limits.MESSAGE_CHARACTERS:
        return text[: limits.MESSAGE_CHARACTERS] + " ..."
    return text


def headline(message: str) -> str:
    """The start of a message, on one line."""
    return " ".join(message.split("\n\n")[0].split())[:300]
