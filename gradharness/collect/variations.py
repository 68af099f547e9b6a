"""Variations of a case file: which edits a seed draws, their ids, and the way back to the file."""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gradharness.collect.placements import Edit, edits
from gradharness.collect.rewriting import Source
from gradharness.core import limits
from gradharness.core.case import Case, FileCase, VariedCase

# Each variation is a copy of its file, in memory and in the journal.
LARGEST_FILE = 128 * limits.KIB
# In bytes, of the file's part of an id and of the edit's. Together they fit in a file name.
_LONGEST_PART = 100
# How often each kind of edit is drawn, however many of it there are.
_SHARES = {"around": 5, "call": 2, "again": 2, "op": 1, "break": 1, "swap": 1}


def of(case: FileCase, count: int, seed: int) -> Sequence[FileCase]:
    """The first `count` in the seed's order; or one broken case, which says why there are none."""
    if case.defect:
        return []  # its own rows say so
    try:
        if len(case.source.encode(errors="replace")) > LARGEST_FILE:
            problem = f"it is larger than {LARGEST_FILE // limits.KIB} KiB"
        elif found := list(itertools.islice(_drawn(case, seed), count)):
            return found
        elif Source(case.source).functions:
            problem = "fn has nothing that a context could act on"
        else:
            problem = "fn runs no code of this file. Write fn here, as a function or a module"
    except (SyntaxError, ValueError) as error:
        problem = f"it does not parse: {error}"
    except (RecursionError, MemoryError):
        problem = "its code is nested too deeply"
    defect = f"{case.path or case.id}: cannot be varied: {problem}"
    # Nobody who runs a suite can mend its files.
    return [] if case.is_curated else [FileCase(_id(case.id, ""), "", case.path, defect=defect)]


def unvaried(case: Case) -> Iterator[FileCase]:
    """A variation's file, to the letter, so that its results are look-ups. Not once reduced."""
    if isinstance(case, VariedCase) and case.edit:
        start, end, was = case.edit
        source = case.source[:start] + was + case.source[end:]
        yield FileCase(case.file, source, **_surroundings(case))


def reduced(variation: VariedCase) -> VariedCase:
    """All that are reduced from one file have one id, and so one finding for each symptom."""
    return replace(variation, id=_id(variation.file, "reduced"), edit=None)


def compiles(text: str) -> bool:
    """An edit may break a rule that the parser does not check, such as the limit on nesting."""
    try:
        compile(text, "", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    return True


def _drawn(case: FileCase, seed: int) -> Iterator[VariedCase]:
    compile(case.source, os.path.basename(case.path), "exec", dont_inherit=True)
    every = list(edits(Source(case.source)))
    sizes = Counter(edit.kind for edit in every)

    def place(edit: Edit) -> tuple[int, str]:
        # By hash, which no release of Python changes, and in which `count` has no part.
        key = f"{seed} {case.id} {edit.name}".encode(errors="backslashreplace")
        draw = int.from_bytes(hashlib.sha256(key).digest()[:8])
        return draw * sizes[edit.kind] // _weight(edit), edit.name

    seen = {case.source}
    for edit in sorted(every, key=place):
        if (text := edit.text()) not in seen and compiles(text):
            seen.add(text)
            name, change = _id(case.id, edit.name), _difference(case, text)
            yield VariedCase(name, text, file=case.id, edit=change, **_surroundings(case))


def _surroundings(case: FileCase) -> dict[str, Any]:
    """What a file and its variations have in common."""
    return {name: getattr(case, name) for name in ("path", "dependencies", "words", "is_curated")}


def _weight(edit: Edit) -> int:
    """Grad is on in most calls already, and `set_grad_enabled` does what two others do."""
    if (context := edit.context) is None:
        return 2 * _SHARES[edit.kind]
    return _SHARES[edit.kind] * (2 - context.turns_on) * (2 - context.switches_when_called)


def _difference(case: Case, text: str) -> tuple[int, int, str]:
    start = _shared(case.source, text)
    was, now = case.source[start:], text[start:]
    same = _shared(was[::-1], now[::-1])
    return start, len(text) - same, was[: len(was) - same]


def _shared(one: str, other: str) -> int:
    """The length of the start that they have in common."""
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def _id(file: str, edit: str) -> str:
    return f"gen/{_short(file)}~{_short(edit)}"


def _short(part: str) -> str:
    if len(data := part.encode(errors="backslashreplace")) <= _LONGEST_PART:
        return part
    head = data[: _LONGEST_PART - 11].decode(errors="ignore")
    return f"{head}+{hashlib.sha256(data).hexdigest()[:10]}"
