"""Live objects as a case like any other: a short file that reads them from a payload."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradharness.collect.case_source import words_in
from gradharness.core.case import AUTOCAST, LiveCase
from gradharness.core.errors import InputError, InvalidCase
from gradharness.core.options import TABLES, Options
from gradharness.core.text import is_literal
from gradharness.live import code, settings
from gradharness.live.pack import Packed, pack
from gradharness.live.unpack import SUFFIX, watched
from gradharness.store import folder
from gradharness.worker.state import compiled

_SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Live:
    case: LiveCase
    device: str
    gpu: int | None
    packed_at: Path

    def deliver(self) -> None:
        """Moves the payload beside the case, once a run's folder is open and emptied."""
        destination = Path(self.case.path).with_suffix(SUFFIX)
        destination.parent.mkdir(exist_ok=True)
        shutil.move(self.packed_at, destination)


def taken_apart(fn: Any, inputs: Any, options: Options) -> tuple[Any, Options, bool]:
    """What was compiled, the options with those of that compile, and whether it has its own."""
    given = options.torch_compile
    if context := compiled.context_of(fn):
        own = compiled.keywords_of(context)
        if "mode" in given or "options" in given:  # torch takes only one of the two
            own = {key: value for key, value in own.items() if key not in ("mode", "options")}
        return compiled.original(fn), replace(options, torch_compile=own | given), True
    try:
        reached = (value for _, value in watched(fn, inputs).objects.values())
    except InvalidCase as error:
        raise InputError(str(error)) from None
    return fn, options, "backend" in given or any(map(compiled.is_compiled, reached))


def live_case(
    fn: Any, inputs: Any, options: Options, name: str, scratch: Path, out: Path | None
) -> Live:
    """With the settings and the autocast that are in force."""
    packed = pack(fn, inputs, packed_at := scratch / "packed", options)
    if packed.device in settings.autocast_dtypes():
        calls = tuple(mode.removesuffix(AUTOCAST) + AUTOCAST for mode in options.calls)
        packed = replace(packed, options=replace(packed.options, calls=calls))
    case = case_of(packed, "What was given to gradharness.check")
    file = (scratch if out is None else out) / f"{folder.OBJECTS_STEM}.py"
    case = replace(case, id=name, path=os.path.abspath(file))
    return Live(case, packed.device, packed.gpu, packed_at)


def case_of(packed: Packed, what: str) -> LiveCase:
    """With no id and no path. `load_objects` adds the objects that the tables hold."""
    given = vars(packed.options) | {
        name: {k: v for k, v in getattr(packed.options, name).items() if is_literal(v)}
        for name in TABLES
    }
    shown = "\n".join(packed.sources)[:_SHOWN_CHARACTERS].splitlines()
    lines = [
        f'"""{what}. It lies pickled beside this file."""',
        "",
        *(f"import {module}" for module in packed.modules),
        "",
        *(f"{key.upper()} = {v!r}" for key, v in given.items() if v or key not in TABLES),
        "",
        "from gradharness.support import load_objects",
        "",
        f"fn, make_inputs = load_objects(__file__, {_search_path()!r}, globals())",
        "",
        *(f"# {line}".rstrip() for line in shown),
    ]
    words = tuple(sorted({word for source in packed.sources for word in words_in(source)}))
    source = "\n".join(lines).rstrip() + "\n"
    return LiveCase("", source, dependencies=packed.digest, words=words, omitted=packed.omitted)


def _search_path() -> list[str]:
    """Where the caller's own modules lie."""
    folders = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
    own = (entry for entry in folders if not entry.startswith(code.installed_folders()))
    return list(filter(os.path.exists, own))
