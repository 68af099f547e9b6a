"""The programs of `--fuzz` that are grown from torch's operators, in a process with that torch."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gradharness.collect import interpreters
from gradharness.core.case import GeneratedCase
from gradharness.core.errors import InputError
from gradharness.core.text import printable
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode


def cases(count: int, seed: int, pythons: Sequence[str]) -> list[GeneratedCase]:
    """By the first interpreter, or none if it cannot. Fewer are the start of the same list."""
    python = interpreters.executable(pythons[0] if pythons else sys.executable)
    try:
        return [to_case(decode(line)) for line in _lines(python, seed, count)]
    except InputError as error:
        note = f"--fuzz draws from the grammar alone, since {python} cannot grow programs: {error}"
        print(f"Note: {printable(note)}", file=sys.stderr)
        return []


def _lines(python: str, seed: int, count: int) -> Iterator[str]:
    """Some kernels crash or hang on a drawn argument. That costs one program, and a new process."""
    number = 0
    while number < count:
        with tempfile.TemporaryDirectory() as folder:
            answer = Path(folder, "programs")
            arguments = answer, seed, number, count
            ending = interpreters.run(python, "gradharness.collect.growing.programs", *arguments)
            if not answer.exists():
                raise InputError(ending)
            *lines, _ = answer.read_text(encoding="utf-8").split("\n")
        yield from lines
        number += len(lines) + 1
