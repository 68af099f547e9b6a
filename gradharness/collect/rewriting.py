"""A case file's text with its syntax tree, and the text that results from replacing nodes."""

import ast
import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from gradharness.collect import reach
from gradharness.collect.case_source import ContextNames
from gradharness.collect.reach import Function

# What is to stand in the place of each node. In a list, that may be several nodes or none.
Swaps = Mapping[Any, Sequence[ast.AST]]


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = ast.parse(text)
        self.reach = reach.Reach(self.tree)
        self.contexts = ContextNames(self.tree)

    @cached_property
    def functions(self) -> dict[str, Function]:
        """Those that a call of `fn` runs, in the order of the text."""
        running = [item for item in reach.qualified(self.tree) if item[1] in self.reach.running]
        names = numbered(name for name, _ in running)
        return {name: function for name, (_, function) in zip(names, running, strict=True)}

    @cached_property
    def _names(self) -> Counter[str]:
        """Every name in the file, and how often it is bound to something other than torch."""
        names: Counter[str] = Counter()
        for node in ast.walk(self.tree):
            match node:
                case ast.Name(name, use):
                    names[name] += not isinstance(use, ast.Load)
                case ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                    names[name] += 1
                case ast.alias(name, alias):
                    names[alias or name] += name != "torch"
        return names

    def fresh(self, name: str) -> str:
        while name in self._names:
            name += "_"
        return name

    @cached_property
    def torch(self) -> str:
        """The name by which new code refers to torch."""
        return self.fresh("torch") if self._names["torch"] else "torch"

    @cached_property
    def _torch_from(self) -> float:
        """The line at which the file itself imports torch by that name."""
        for node in self.tree.body:
            for alias in node.names if isinstance(node, ast.Import) else ():
                if self.torch == "torch" == alias.name.partition(".")[0] and not alias.asname:
                    return node.lineno
        return float("inf")

    def _import(self, line: int) -> str:
        alias = f" as {self.torch}" * (self.torch != "torch")
        return f"import torch{alias}" * (line <= self._torch_from)

    def replaced(self, swaps: Swaps, ahead: str = "", needs_torch: bool = True) -> str:
        """Prints again only the top-level statement that holds the nodes, with `ahead` above it."""
        first = last = next(iter(swaps)).lineno
        # Statements may share a line.
        for order in (self.tree.body, self.tree.body[::-1]):
            for start, end in map(_lines, order):
                if start <= last and end >= first:
                    first, last = min(first, start), max(last, end)
        held = [node for node in self.tree.body if first <= node.lineno <= last]
        printed = ast.unparse(ast.fix_missing_locations(ast.Module(_copied(held, swaps), [])))
        parts = filter(None, [self._import(first) * needs_torch, ahead, printed])
        lines = self.text.split("\n")
        return "\n".join([*lines[: first - 1], "\n\n\n".join(parts), *lines[last:]])

    def extended(self, text: str) -> str:
        parts = [self.text.rstrip("\n"), self._import(self.text.count("\n") + 2), text]
        return "\n\n\n".join(filter(None, parts)) + "\n"


def numbered(names: Iterable[str]) -> Iterator[str]:
    """With a number on each name that has come before."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}+{seen[name]}"


def blocks(function: ast.FunctionDef) -> Iterator[list[ast.stmt]]:
    """Each list of statements in it."""
    yield function.body
    for node in reach.own_nodes(function.body):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            for field in ("body", "orelse", "finalbody"):
                yield from filter(None, [getattr(node, field, None)])


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _lines(node: ast.stmt) -> tuple[int, int]:
    starts = (each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return min(starts), node.end_lineno or node.lineno


def _copied(value: Any, swaps: Swaps) -> Any:
    if isinstance(value, list):
        parts = (swaps[old] if old in swaps else [_copied(old, swaps)] for old in value)
        return [new for part in parts for new in part]
    if not isinstance(value, ast.AST):
        return value
    if value in swaps:
        return swaps[value][0]
    node = copy.copy(value)
    for field, old in ast.iter_fields(value):
        new = _copied(old, swaps)
        is_emptied = field in ("body", "finalbody") and not new and old
        setattr(node, field, [ast.Pass()] if is_emptied else new)
    return node
