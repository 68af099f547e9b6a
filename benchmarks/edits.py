"""Small edits to torch's grad-state lines, and a copy of torch in which to make them."""

import ast
import contextlib
import functools
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.marks import GRAD_STATE, Line


@dataclass(frozen=True)
class Edit:
    file: Path
    # The first and last line and column of what is replaced, as `ast` counts them.
    span: tuple[int, int, int, int]
    kind: str
    # With `{}` for the old text.
    replacement: str
    # The index of the grad-state line that it was made for.
    line: int = field(compare=False)

    def applied(self) -> bytes:
        """The file's new text. Its lines keep their numbers."""
        lines, (first, start, last, end) = self.file.read_bytes().splitlines(True), self.span
        whole = b"".join(lines)
        start, end = (sum(map(len, lines[: n - 1])) + at for n, at in ((first, start), (last, end)))
        new = self.replacement.format(old := whole[start:end].decode())
        padding = "\n" * (old.count("\n") - new.count("\n"))
        return whole[:start] + f"({new}{padding})".encode() + whole[end:]


def every_edit(lines: Iterable[Line]) -> list[Edit]:
    """At most one for each line, and one for all the lines of a condition or a statement."""
    edits = (_edit(line, index) for index, line in enumerate(lines))
    return list(dict.fromkeys(filter(None, edits)))


def _edit(line: Line, index: int) -> Edit | None:
    """Without an assignment to a name, or a `return`, torch would only raise. So those stay."""

    def of(node: ast.expr | ast.stmt, kind: str, replacement: str) -> Edit:
        span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        return Edit(line.file, span, kind, replacement, index)

    parents, uses = _parsed(line.file)
    if (use := uses.get(line.number)) is None:
        return None
    node, parent = use, parents[use]
    while not isinstance(node, ast.stmt):
        if node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ()):
            return of(node, "condition negated", "not ({})")
        if isinstance(parent, ast.withitem):
            return of(node, "context dropped", "__import__('contextlib').nullcontext()")
        node, parent = parent, parents[parent]
    is_store = isinstance(node, ast.Assign) and not isinstance(
        node.targets[0], ast.Name | ast.Tuple
    )
    if is_store or isinstance(node, ast.Expr):
        return of(node, "statement dropped", "None")
    if isinstance(call := parents[use], ast.Call) and call.func is use:
        return of(call, "value negated", "not ({})") if _name(use).startswith("is_") else None
    is_flag = _name(use).endswith(("_enabled", "requires_grad")) and isinstance(use.ctx, ast.Load)
    return of(use, "value negated", "not ({})") if is_flag else None


@functools.cache
def _parsed(file: Path) -> tuple[dict[ast.AST, ast.AST], dict[int, ast.expr]]:
    """Each node's parent, and for each line its innermost use of a grad-state name."""
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    return parents, {node.end_lineno: node for node in nodes if GRAD_STATE.search(_name(node))}


def _name(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


class Copy:
    """A Python with `folder` on its path imports it. Its files are links to the installed ones."""

    def __init__(self, installed: Path, folder: Path) -> None:
        self.folder, self._installed = folder.absolute(), installed
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(installed, folder / installed.name, copy_function=os.symlink)

    @contextlib.contextmanager
    def edited(self, edit: Edit) -> Iterator[None]:
        file = self.folder / edit.file.relative_to(self._installed.parent)
        file.unlink()
        file.write_bytes(edit.applied())
        try:
            yield
        finally:
            file.unlink()
            file.symlink_to(edit.file)
