"""A case under a named history, as a case of its own: `CASE@NAME`."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradharness.collect import imports
from gradharness.core.case import NAMED_HISTORY, Case, FileCase, GeneratedCase, SourceCase
from gradharness.core.errors import InputError
from gradharness.grammar import history_text
from gradharness.grammar.constructs.histories import HISTORIES, NAMED
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode

ALL = "all"
_START = f"\n\ndef {NAMED_HISTORY}(fn):\n"


def of(case: Case, asked: Sequence[str] = ()) -> Iterator[Case]:
    """Under those that were asked for, and those that a file names in HISTORIES."""
    if isinstance(case, SourceCase):
        yield from _of_file(case, asked)
    elif isinstance(case, GeneratedCase) and not (program := decode(case.program)).has_history:
        names = _with_all([name.lower() for name in asked])
        yield from (to_case(replace(program, history=name)) for name in names if name in NAMED)


def _of_file(case: SourceCase, asked: Sequence[str]) -> Iterator[Case]:
    bound = imports.bound(case.source)
    if NAMED_HISTORY in bound or (imports.lacking(bound | {"fn"}) and "*" not in bound):
        return
    own = _listed(case) if "HISTORIES" in bound else []
    if own is None:
        yield _broken(case, "HISTORIES", "HISTORIES must be a list of names, written out")
    if "history" in bound and "make_inputs" not in bound:
        return
    names = [name.lower() for name in (*asked, *(own or ()))]
    for name in _with_all(names):
        if name in NAMED:
            yield replace(_under(case, name), optional=name not in names)
        elif name != ALL:
            yield _broken(case, name, _unknown(name))


def _with_all(names: list[str]) -> list[str]:
    return list(dict.fromkeys([*names, *NAMED] if ALL in names else names))


def refuse_unknown(names: Sequence[str]) -> None:
    for name in names:
        if name.lower() not in (ALL, *NAMED):
            raise InputError(_unknown(name))


def _unknown(name: str) -> str:
    return f"unknown history {name!r:.80}. The histories are {', '.join(NAMED)} and {ALL}."


def plainer(case: SourceCase) -> Iterator[SourceCase]:
    """A file under a named history, without it and then under each plainer one."""
    if case.history:
        source, name = case.source.rpartition(_START)[0], case.id.removesuffix(f"@{case.history}")
        yield (base := replace(case, id=name, source=source, history="", optional=False))
        yield from (_under(base, each) for each in HISTORIES[case.history].plainer)


def _under(case: SourceCase, name: str) -> SourceCase:
    body = history_text.for_file(HISTORIES[name])
    source = case.source + _START + "\n".join(body) + "\n"
    return replace(case, id=f"{case.id}@{name}", source=source, history=name)


def _broken(case: Case, name: str, cause: str) -> Case:
    return FileCase(f"{case.id}@{name[:80]}", "", case.path, defect=f"{case.path}: {cause}")


def _listed(case: Case) -> list[str] | None:
    """Read and not run, since the command line imports no case."""
    value: object = None
    for node in imports.parse(case.source).body:
        match node:
            case ast.Assign([ast.Name("HISTORIES")], given) | ast.AnnAssign(
                ast.Name("HISTORIES"), _, ast.expr() as given
            ):
                try:
                    value = ast.literal_eval(given)
                except (ValueError, TypeError):
                    return None
    names = [value] if isinstance(value, str) else value
    is_valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if is_valid else None  # type: ignore[call-overload]
