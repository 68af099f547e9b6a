"""A user's case with a few lines added, by which a worker narrows it or edits its code."""

from collections.abc import Iterable, Sequence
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


def with_context(case: SourceCase, lines: Iterable[Line], context: str = "") -> SourceCase:
    """With torch's context of that name, or with none, in place of those on these lines."""
    edits = (f"__edits.replace_context({a.file!a}, {a.number}, {context!r})" for a in lines)
    return extended(case, _EDITS, *edits)


def detached(case: SourceCase, lines: Iterable[Line]) -> SourceCase:
    return extended(
        case, _EDITS, *(f"__edits.detach_results({a.file!a}, {a.number})" for a in lines)
    )


def cut_short(case: SourceCase, statements: Sequence[Line], count: int) -> SourceCase:
    lines = list(dict.fromkeys((line.file, line.number) for line in statements))
    return extended(case, _EDITS, f"fn = __edits.cut_short(fn, {lines!a}, {count})")


def configured(case: SourceCase, name: str, value: object) -> SourceCase:
    return extended(
        case, f"TORCH_CONFIG = globals().get('TORCH_CONFIG', {{}}) | {{{name!r}: {value!r}}}"
    )


def extended(case: SourceCase, *lines: str) -> SourceCase:
    """With lines added at its end, so that its own lines keep their numbers."""
    return replace(case, source="\n".join([case.source.rstrip("\n"), "", *lines, ""]))
