"""Live objects as a case like any other: a short file that reads them from a payload."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradharness.collect.case_source import words_in
from gradharness.core.case import Case, Origin
from gradharness.core.options import Options
from gradharness.live import code
from gradharness.live.pack import pack
from gradharness.live.unpack import SUFFIX
from gradharness.store import folder

_SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Live:
    case: Case
    device: str
    packed_at: Path

    def deliver(self) -> None:
        """Moves the payload beside the case, once a run's folder is open and emptied."""
        destination = Path(self.case.path).with_suffix(SUFFIX)
        destination.parent.mkdir(exist_ok=True)
        shutil.move(self.packed_at, destination)


def live_case(
    fn: Any, inputs: Any, options: Options, name: str, scratch: Path, out: Path | None
) -> Live:
    packed = pack(fn, inputs, packed_at := scratch / "packed")
    folders = (os.path.abspath(entry) for entry in sys.path)
    path = [entry for entry in folders if not entry.startswith(code.installed_folders())]
    shown = "\n".join(packed.sources)[:_SHOWN_CHARACTERS].splitlines()
    lines = [
        '"""What was given to gradharness.check. It lies pickled beside this file."""',
        "",
        *(f"import {module}" for module in packed.modules),
        "from gradharness.live.unpack import unpack",
        "",
        *(f"{key.upper()} = {value!r}" for key, value in vars(options).items()),
        "",
        f"fn, make_inputs = unpack(__file__, {list(filter(os.path.exists, path))!r})",
        "",
        *(f"# {line}".rstrip() for line in shown),
    ]
    file = (scratch if out is None else out) / f"{folder.OBJECTS_STEM}.py"
    words = tuple(sorted({word for source in packed.sources for word in words_in(source)}))
    source = "\n".join(lines).rstrip() + "\n"
    case = Case(
        name, source, Origin.USER, os.path.abspath(file), dependencies=packed.digest, words=words
    )
    return Live(case, packed.device, packed_at)
