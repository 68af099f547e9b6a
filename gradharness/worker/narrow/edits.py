"""Edits the code of functions that are loaded already, for the experiments that narrow a finding.

Every line keeps its number. No file is written: the text changes only in `linecache`, where
TorchScript reads it, and the functions get their new code objects.
"""

import ast
import contextlib
import functools
import gc
import inspect
import linecache
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

# Private, in 2.6 and later: torch has no public pytree module before 2.7.
from torch.utils._pytree import tree_leaves

# From where to where, each as (line, byte), and the text to put there.
_Edit = tuple[tuple[int, int], tuple[int, int], str]
# The cells in which torch's decorators keep their context.
_FACTORY, _INSTANCE = "ctx_factory", "autocast_instance"


def remove_context(file: str, line: int) -> None:
    node = statement_at(file, line)
    if isinstance(node, ast.FunctionDef):
        _redecorate(file, node, contextlib.nullcontext)
    elif isinstance(node, ast.With):
        # A variable of the enclosing function must still be named, or the closure would not fit.
        names = {n.id for item in node.items for n in ast.walk(item) if isinstance(n, ast.Name)}
        test = " or ".join(["True", *sorted(names - {"torch"})])
        last = node.items[-1].optional_vars or node.items[-1].context_expr
        text = "\n".join(_lines(file)[node.lineno - 1 : node.body[0].lineno]).lstrip()
        is_bracketed = text[len("with") :].lstrip().startswith("(")
        _apply(file, [(_start(node), _end(last), f"if ({test}" + ")" * (not is_bracketed))])
    else:
        _apply(file, [(_start(node), _start(node), "False and ("), (_end(node), _end(node), ")")])


def replace_lines(file: str, texts: Mapping[int, str]) -> None:
    """By their numbers, as a user would who pastes a fix."""
    for line, text in texts.items():
        if text.lstrip().startswith("@"):  # a decorator has been applied already
            made = functools.partial(eval, text.lstrip()[1:], {"torch": torch})
            _redecorate(file, statement_at(file, line), made)
    lines = _lines(file)
    edits = [((n, 0), (n, len(lines[n - 1].encode())), text) for n, text in texts.items()]
    _apply(file, edits, torch=torch)


def lines_of_statement(file: str, line: int) -> tuple[tuple[int, str], ...]:
    node = statement_at(file, line)
    return tuple(enumerate(_lines(file), 1))[_first_line(node) - 1 : node.end_lineno]


def tap(lines: Sequence[tuple[str, int]], listener: Callable[[int, Any], None]) -> None:
    """As each of these statements ends, the listener is given its index and what it made."""

    def passing(index: int, value: Any) -> Any:
        listener(index, value)
        return value

    edits: dict[str, list[_Edit]] = defaultdict(list)
    for index, (file, line) in enumerate(lines):
        node: Any = statement_at(file, line)
        if isinstance(node, ast.AugAssign):
            after = f"; __tap__({index}, {ast.unparse(node.target)})"
            edits[file].append((_end(node), _end(node), after))
        else:
            edits[file] += _called(node.value, f"__tap__({index}, (", "))")
    for file, made in edits.items():
        _apply(file, made, __tap__=passing)


def cut_short(
    fn: Callable[..., Any], lines: Sequence[tuple[str, int]], count: int
) -> Callable[..., Any]:
    """`fn` up to the end of that many of these statements, returning all the tensors they made."""
    made: list[Any] = []

    def listener(_: int, value: Any) -> None:
        made.append([leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)])
        if len(made) == count:
            raise InterruptedError  # one of Python's own, since dynamo follows only those

    def shorter(*args: Any, **kwargs: Any) -> Any:
        try:  # noqa: SIM105 - which not every dynamo can trace
            fn(*args, **kwargs)
        except InterruptedError:
            pass
        tensors = [tensor for each in made for tensor in each]
        made.clear()
        return tensors

    tap(lines, listener)
    return shorter


def statement_at(file: str, line: int) -> ast.stmt:
    """The innermost. A decorator's line is its function's."""
    statements = (
        n for n in ast.walk(ast.parse("\n".join(_lines(file)))) if isinstance(n, ast.stmt)
    )
    holding = [n for n in statements if _first_line(n) <= line <= (n.end_lineno or 0)]
    if not holding:
        raise LookupError(f"{file} has no statement on line {line}")
    # Of `with context: statement` on one line, it is the context that is asked for.
    own = (n for n in holding if isinstance(n, ast.With) and n.lineno == line)
    return next(own, holding[-1])


def can_be_tapped(node: ast.stmt) -> bool:
    kinds = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Expr
    return isinstance(node, kinds) and node.value is not None


def _redecorate(file: str, node: ast.stmt, make_context: Callable[[], Any]) -> None:
    for cells in _decorators_of(file, node):
        name = _FACTORY if _FACTORY in cells else _INSTANCE
        cells[name].cell_contents = make_context if name == _FACTORY else make_context()


def _apply(file: str, edits: Iterable[_Edit], **names: Any) -> None:
    lines, touched = [line.encode() for line in _lines(file)], set()
    for (first, start), (last, end), text in sorted(edits, reverse=True):
        joined = lines[first - 1][:start] + text.encode()
        # What spanned several lines still does.
        replacement = joined + b" \\\n" * (last - first) + lines[last - 1][end:]
        lines[first - 1 : last] = replacement.split(b"\n")
        touched.add(first)
    source = b"\n".join(lines).decode() + "\n"
    codes = defaultdict(list)
    for code in _nested(compile(source, file, "exec", dont_inherit=True)):
        codes[code.co_name, code.co_firstlineno].append(code)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    for function in _functions():
        old = function.__code__
        if old.co_filename == file and len(new := codes[old.co_name, old.co_firstlineno]) == 1:
            last = max(line or 0 for code in _nested(old) for _, _, line in code.co_lines())
            if any(old.co_firstlineno <= line <= last for line in touched):
                function.__code__ = new[0]
                function.__globals__.update(names)


def _decorators_of(file: str, node: ast.stmt) -> Iterator[dict[str, types.CellType]]:
    for function in _functions():
        names = function.__code__.co_freevars
        if "func" in names and (_FACTORY in names or _INSTANCE in names):
            cells = dict(zip(names, function.__closure__ or (), strict=True))
            code = getattr(inspect.unwrap(cells["func"].cell_contents), "__code__", None)
            if code and (code.co_filename, code.co_firstlineno) == (file, _first_line(node)):
                yield cells


def _functions() -> list[types.FunctionType]:
    gc.unfreeze()  # a frozen object, as all that a worker has imported ahead is, is not listed
    found = [value for value in gc.get_objects() if type(value) is types.FunctionType]
    gc.freeze()
    return found


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _lines(file: str) -> list[str]:
    return [line.rstrip("\r\n") for line in linecache.getlines(file)]


def _called(node: ast.expr, before: str, after: str) -> list[_Edit]:
    return [(_start(node), _start(node), before), (_end(node), _end(node), after)]


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _start(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
