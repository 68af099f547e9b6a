"""A user's case with a few lines added, by which a worker narrows it or edits its code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradharness.core.case import Case, SourceCase
from gradharness.core.result import Target
from gradharness.core.survey import Line, ModuleCall, Survey
from gradharness.core.task import ListParts
from gradharness.execute.engine import Engine

_EDITS = "from gradharness.worker.narrow import edits as __edits"


def survey(engine: Engine, case: Case, target: Target) -> Survey:
    """Empty if the case cannot be run."""
    return engine.run(ListParts(case), target._replace(runner="eager")).survey or Survey()


def focused(case: SourceCase, calls: Sequence[str], part: ModuleCall) -> SourceCase:
    kept, modes = zip(*part.modes, strict=True)
    given = f"{part.access!r}, {part.earlier}, {list(calls)}, {list(kept)}"
    return extended(
        case,
        f"# Only {part.name!a}, on the inputs that it gets there.",
        "from gradharness.support import focus_on as __focus",
        f"fn, make_inputs = __focus(globals(), {given})",
        # They are about the outputs and arguments of the whole.
        "BACKWARD, IGNORE, TORCH_EXPORT = True, [], {}",
        f"CALLS = {list(modes)}",
    )


def without_context(case: SourceCase, line: Line) -> SourceCase:
    return extended(case, _EDITS, f"__edits.remove_context({line.file!a}, {line.number})")


def with_lines(case: SourceCase, texts: Mapping[str, Mapping[int, str]]) -> SourceCase:
    """`texts` has, for each file, the new lines by their numbers."""
    edits = (f"__edits.replace_lines({file!a}, {lines!a})" for file, lines in texts.items())
    return extended(case, _EDITS, *edits)


def cut_short(case: SourceCase, statements: Sequence[Line], count: int) -> SourceCase:
    lines = list(dict.fromkeys((line.file, line.number) for line in statements))
    return extended(case, _EDITS, f"fn = __edits.cut_short(fn, {lines!a}, {count})")


def extended(case: SourceCase, *lines: str) -> SourceCase:
    """With lines added at its end, so that its own lines keep their numbers."""
    return replace(case, source="\n".join([case.source.rstrip("\n"), "", *lines, ""]))
