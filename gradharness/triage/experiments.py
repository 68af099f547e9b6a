"""A user's case with a few lines added, by which a worker narrows it or edits its code."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from gradharness.core.case import Case, Origin
from gradharness.core.result import Status, Target
from gradharness.core.survey import Line, Part, Survey
from gradharness.triage.ladder import Evaluate

_EDITS = "from gradharness.worker.state import edits as __edits"


def survey(evaluate: Evaluate, case: Case, target: Target) -> Survey:
    """Empty if the case cannot be surveyed."""
    asked = replace(extended(case, "# A survey."), origin=Origin.SURVEY)
    outcome = evaluate(asked, target._replace(runner="eager"))
    if outcome.status is not Status.AGREE:
        return Survey()
    return msgspec.json.decode(outcome.detail.encode(errors="replace"), type=Survey)


def focused(case: Case, calls: Sequence[str], part: Part) -> Case:
    kept, modes = zip(*part.modes, strict=True)
    given = f"{part.access!r}, {part.earlier}, {list(calls)}, {list(kept)}"
    return extended(
        case,
        f"# Only {part.name!a}, on the inputs that it gets there.",
        "from gradharness.live.focus import focus as __focus",
        f"fn, make_inputs = __focus(globals(), {given})",
        # They are about the outputs and arguments of the whole.
        "BACKWARD, IGNORE, TORCH_EXPORT = True, [], {}",
        f"CALLS = {list(modes)}",
    )


def with_context(case: Case, lines: Iterable[Line], context: str = "") -> Case:
    """With torch's context of that name, or with none, in place of those on these lines."""
    edits = (f"__edits.replace_context({a.file!a}, {a.number}, {context!r})" for a in lines)
    return extended(case, _EDITS, *edits)


def detached(case: Case, lines: Iterable[Line]) -> Case:
    return extended(
        case, _EDITS, *(f"__edits.detach_results({a.file!a}, {a.number})" for a in lines)
    )


def cut_short(case: Case, statements: Sequence[Line], count: int) -> Case:
    lines = list(dict.fromkeys((line.file, line.number) for line in statements))
    return extended(case, _EDITS, f"fn = __edits.cut_short(fn, {lines!a}, {count})")


def configured(case: Case, name: str, value: object) -> Case:
    return extended(
        case, f"TORCH_CONFIG = globals().get('TORCH_CONFIG', {{}}) | {{{name!r}: {value!r}}}"
    )


def extended(case: Case, *lines: str) -> Case:
    """At its end, so that its own lines keep their numbers."""
    return replace(case, source="\n".join([case.source.rstrip("\n"), "", *lines, ""]), trial=True)
