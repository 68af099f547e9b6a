"""Reads text files as editors really save them."""

import importlib.util
import json
from collections.abc import Callable
from pathlib import Path

from gradharness.core import limits
from gradharness.core.errors import InputError


def read_text(path: Path, limit: int) -> str:
    return _read(path, limit, lambda data: data.decode(json.detect_encoding(data)))


def read_source(path: Path, limit: int) -> str:
    """As Python reads it, by its coding line; and from UTF-16, which stored cases may be in."""

    def decode(data: bytes) -> str:
        wide = json.detect_encoding(data) == "utf-16"
        return importlib.util.decode_source(data.decode("utf-16").encode() if wide else data)

    return _read(path, limit, decode)


def _read(path: Path, limit: int, decode: Callable[[bytes], str]) -> str:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        if path.stat().st_size > limit:
            raise InputError(f"{path}: larger than the limit of {limit // limits.MIB} MiB")
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except (UnicodeDecodeError, SyntaxError, LookupError) as error:
        raise InputError(f"{path}: save the file as UTF-8: {error}") from error
