"""Small pieces of wording, and of keeping users' text as text."""

import json
import math
import re
from collections.abc import Iterable, Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ordinal(number: int) -> str:
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10)
    return f"{number:,}{ending or 'th'}"


def listed(names: Iterable[str], most: int) -> str:
    """As "a, b and c", or as "a, b and 7 more"."""
    *first, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > most + 1:
        first, last = distinct[:most], f"{len(distinct) - most:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def assignment(setting: str) -> str:
    """`NAME = VALUE` for one of torch's settings, after the import that it needs."""
    module = re.match(r"torch(\.\w+)*?\.config\b", setting)
    return f"import {module[0] if module else 'torch'}\n\n{setting}"


def percent(share: float) -> str:
    """Rounded down, so that only the whole is 100%."""
    return f"{math.floor(100 * share + 1e-9)}%" if not 0 < share < 0.01 else "under 1%"


def headline(message: str) -> str:
    """The start of a message, on one line."""
    return " ".join(message.split("\n\n")[0].split())[:300]


def printable(text: str) -> str:
    """On one line, with no escape code for a terminal and nothing that XML cannot hold."""
    return "".join(char if char.isprintable() else " " for char in text)


def as_code(name: str, room: int = 100) -> str:
    """Between backticks. A name that is too long keeps its end, by which paths and ids differ."""
    name = printable(name).replace("`", "'")
    return f"`{name if len(name) <= room else '...' + name[3 - room :]}`"


def literal(value: object) -> str:
    """A string as Python spells it, in double quotes where that is safe."""
    text = json.dumps(value)
    # JSON writes a character outside the basic plane as two, which Python does not join.
    return text if "\\u" not in text else ascii(value)


def is_literal(value: object) -> bool:
    """Whether its repr is Python that needs no import."""
    if isinstance(value, dict) and type(value) is dict:
        return all(map(is_literal, value.items()))
    if isinstance(value, list | tuple | set) and type(value) in (list, tuple, set):
        return all(map(is_literal, value))
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in (bool, int, str, bytes, type(None))


def in_markdown(text: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&@$~]|\b_|_\b)", r"\\\1", printable(str(text)))


def title_in_markdown(title: str) -> str:
    """Its code stays code. A bar would end a table's cell even there, so that is left as text."""
    parts = re.split(r"(`[^`|\\]+`)", title := printable(title))
    if any("`" in text for text in parts[::2]) or "``" in title:
        return in_markdown(title)
    return "".join(part if at % 2 else in_markdown(part) for at, part in enumerate(parts))


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> list[str]:
    """Its lines. The cells are Markdown already."""
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
