"""Writes a workaround out as the text that a user pastes. That same text is what is tried."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from gradharness.core.finding import Change, Finding, Fix, Location
from gradharness.core.survey import Line
from gradharness.core.text import as_code, assignment

_AT_THE_TOP = "Add this at the top of your script, before anything is compiled:"
_STRICT = "Pass `strict=True` to `torch.export.export`."
_DETACH_ALL = "torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, "


@dataclass(frozen=True)
class Edit:
    # As a `Fix` has them. The other fields are the same change, for a worker.
    steps: tuple[tuple[str, str], ...]
    at_the_top: str = ""
    # For each file, the new lines by their numbers.
    lines: dict[str, dict[int, str]] = field(default_factory=dict)
    runner: str = ""


def changes(finding: Finding) -> list[Change]:
    """That of its known entry, and then the setting without which the fault was gone."""
    found = [finding.known.change]
    if setting := re.fullmatch(r"(\S+) = False", finding.diagnosis.goes_away_with):
        found.append(Change(setting=setting[1], value=False))
    # A name from a file becomes code, so it must be nothing but a name.
    return [
        change
        for change in dict.fromkeys(filter(None, found))
        if not change.setting or re.fullmatch(r"torch(\.\w+)+", change.setting)
    ]


def fix_of(finding: Finding) -> Fix | None:
    """The one that was tried, or else the first that can be written without the user's code."""
    if finding.location.fix or not (found := changes(finding)):
        return finding.location.fix
    edit = next(edits(found[0], finding.location, (), ""), None)
    return Fix(edit.steps if edit else ((found[0].sentence, ""),))


def edits(
    change: Change, location: Location, contexts: Sequence[tuple[Line, str]], folder: str
) -> Iterator[Edit]:
    """The ways to make a change, the plainest first. `contexts` are those that the code enters."""
    if change.setting:
        code = assignment(change.statement)
        yield Edit(((_AT_THE_TOP, code),), at_the_top=code)
    elif change.strict:
        yield Edit(((_STRICT, ""),), runner="export_strict")
    else:
        lines = [line for line, name in contexts if name == (change.context or location.what)]
        at_fault = [a for a in lines if f"{a.file_from(folder)}:{a.number}" == location.source]
        ways: list[Callable[[Line], dict[int, str]]] = [
            lambda line: _detached(line, _each_detached),
            lambda line: _detached(line, _all_detached),
        ]
        for way in [lambda line: _swapped(line, change)] if change.context else ways:
            if edit := _of_lines(at_fault or lines, way, folder):
                yield edit


def _of_lines(
    lines: Sequence[Line], way: Callable[[Line], dict[int, str]], folder: str
) -> Edit | None:
    steps, texts = [], defaultdict[str, dict[int, str]](dict)
    for line in lines:
        file, old = as_code(line.file_from(folder), 400), dict(line.statement)
        for number, text in way(line).items():
            if "torch." in text and not any("torch." in each for each in old.values()):
                steps.append(
                    (f"Add this at the top of {file}, unless it is there:", "import torch")
                )
            steps.append((f"Replace line {number} of {file} with:", text))
            texts[line.file][number] = text
    return Edit(tuple(dict.fromkeys(steps)), lines=dict(texts)) if texts else None


def _swapped(line: Line, change: Change) -> dict[int, str]:
    """Nothing for a context that was made elsewhere, or whose argument may switch it off."""
    context = rf"[\w.]*\b{change.context}\b(\((True)?\)|(?!\())"
    for number, text in line.statement:
        if number >= line.number and re.search(context, text.partition("#")[0]):
            return {number: re.sub(context, f"torch.{change.by}()", text, count=1)}
    return {}


# For a value, the text to put before and after it or its parts.
_Wrapping = Iterator[tuple[ast.expr, str, str]]


def _each_detached(value: ast.expr) -> _Wrapping:
    if isinstance(value, ast.Tuple | ast.List):
        yield from (each for item in value.elts for each in _each_detached(item))
    elif isinstance(value, ast.Call | ast.Name | ast.Attribute | ast.Subscript):
        yield value, "", ".detach()"
    elif not isinstance(value, ast.Constant):
        yield value, "(", ").detach()"


def _all_detached(value: ast.expr) -> _Wrapping:
    """For values that are not all plain tensors."""
    yield value, f"{_DETACH_ALL}(", "))"


def _detached(line: Line, wrap: Callable[[ast.expr], _Wrapping]) -> dict[int, str]:
    """The lines of a block or a decorated function that assign or return something."""
    if not line.statement:
        return {}
    first, texts = line.statement[0][0], [text.encode() for _, text in line.statement]
    # An indented statement parses only inside another.
    header = b"if True:\n" if texts[0][:1].isspace() else b"\n"
    try:
        tree = ast.parse((header + b"\n".join(texts)).decode())
    except SyntaxError:  # as one that shares its line with an `else:`
        return {}
    values = (
        n.value for n in ast.walk(tree) if isinstance(n, ast.Assign | ast.AnnAssign | ast.Return)
    )
    insertions = []
    for node, before, after in (each for value in values if value for each in wrap(value)):
        insertions.append((node.lineno - 2, node.col_offset, before))
        insertions.append(((node.end_lineno or 0) - 2, node.end_col_offset or 0, after))
    for row, column, text in sorted(insertions, reverse=True):
        texts[row] = texts[row][:column] + text.encode() + texts[row][column:]
    changed = sorted({row for row, _, text in insertions if text})
    return {first + row: texts[row].decode() for row in changed}
