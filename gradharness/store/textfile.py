"""Reads text files as editors really save them."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from pathlib import Path

from gradharness.core import limits
from gradharness.core.errors import InputError


def read_text(path: Path, limit: int, decode: Callable[[bytes], str] | None = None) -> str:
    """The text, with no byte-order mark and with plain newlines. `decode` defaults to UTF-8."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit // limits.MIB} MiB")
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = data.decode("utf-16")
        else:
            text = decode(data) if decode else data.decode("utf-8-sig")
    except (UnicodeDecodeError, SyntaxError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{path}:{line}: save the file as UTF-8: {error}") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")
