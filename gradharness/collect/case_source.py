"""What triage can tell from, and do to, the source of a case that was not generated."""

import ast
import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from gradharness.collect import imports
from gradharness.core.case import Case, SourceCase
from gradharness.grammar.constructs import CONTEXTS, STATEMENTS

_FUNCTIONS = {context.function for context in CONTEXTS}
# As `with_calls` ends a file.
_OUR_CALLS = re.compile(r"\n\n\nCALLS = \[[\w\"+, ]*\]\n\Z")


def with_calls(case: SourceCase, calls: Sequence[str]) -> SourceCase:
    source = _OUR_CALLS.sub("", case.source).rstrip()
    return replace(case, source=f"{source}\n\n\nCALLS = {json.dumps(list(calls))}\n")


def words(case: Case) -> set[str]:
    """The trigger words in the user's code. Installed packages are not looked into."""
    beyond = (*case.words, *case.history.split()) if isinstance(case, SourceCase) else ()
    return words_in(case.source).union(beyond)


def words_in(source: str | bytes) -> set[str]:
    names = ContextNames(tree := imports.parse(source))
    return {word for node in ast.walk(tree) for word in names.words(node)}


def without_contexts(case: SourceCase, calls: int, mode: str = "grad") -> Case | None:
    """The control: the same file with no context in it. None if one may be left."""
    tree = copy.deepcopy(imports.parse(case.source))
    tree = ast.fix_missing_locations(ContextNames(tree).visit(tree))
    # As in a table of contexts, or a subclass of one.
    mentions = (getattr(n, key, None) for n in ast.walk(tree) for key in ("id", "attr", "value"))
    named = any(isinstance(name, str) and name.lstrip("_") in _FUNCTIONS for name in mentions)
    if named or _may_import_contexts(case):
        return None
    source = ast.unparse(tree) if tree.body else case.source
    return with_calls(replace(case, source=source), [mode] * calls)


def _may_import_contexts(case: SourceCase) -> bool:
    named = imports.packages(imports.parse(case.source))
    files, installed = imports.neighbours(Path(case.path).parent, named)
    # By text in the neighbours, which may give a context another name.
    beside = any(name.encode() in file.read_bytes() for file in files for name in _FUNCTIONS)
    live = any(word in CONTEXTS for word in case.words)
    return bool(installed - {"gradharness"}) or beside or live


def name_of(node: ast.AST) -> str:
    called = node.func if isinstance(node, ast.Call) else node
    return str(getattr(called, "attr", getattr(called, "id", "")))


class ContextNames(ast.NodeTransformer):
    """Finds a file's contexts, under whatever names it gives them, and takes them away."""

    def __init__(self, tree: ast.AST) -> None:
        self._aliases = {function: function for function in _FUNCTIONS}
        for node in ast.walk(tree):
            match node:
                case ast.alias(name, str(alias)) if name in _FUNCTIONS:
                    self._aliases[alias] = name
                case ast.Assign([ast.Name(alias)], ast.Name() | ast.Attribute() as value):
                    if function := self._function(value):
                        self._aliases[alias] = function

    def words(self, node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Call) and self._function(node):
            yield self._context(node)
        elif isinstance(node, ast.Call):
            name = name_of(node)
            exact = [each.name for each in STATEMENTS if name in each.spelled]
            fitting = (s.name for s in STATEMENTS if any(fnmatchcase(name, p) for p in s.spelled))
            yield from exact or fitting
        elif isinstance(node, ast.Expr) and self._function(node.value):
            yield "bare_call"
        for decorator in filter(self._function, getattr(node, "decorator_list", ())):
            yield from (self._context(decorator), "decorator")

    def context(self, node: ast.AST) -> str:
        """The context that the node makes or names, or nothing."""
        is_use = isinstance(node, ast.Call | ast.Name | ast.Attribute) and self._function(node)
        return self._context(node) if is_use else ""

    def _function(self, node: ast.AST) -> str:
        """The context function that the node names or calls, or nothing."""
        is_plain = isinstance(node.func if isinstance(node, ast.Call) else node, ast.Name)
        name = name_of(node)
        return self._aliases.get(name, "") if is_plain or name in _FUNCTIONS else ""

    def _context(self, node: ast.AST) -> str:
        given = [*getattr(node, "args", ()), *(k.value for k in getattr(node, "keywords", ()))]
        is_off = any(isinstance(value, ast.Constant) and not value.value for value in given)
        alike = [context for context in CONTEXTS if context.function == self._function(node)]
        return next((c for c in alike if ("False" in c.phrase) == is_off), alike[0]).name

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        node.items = [item for item in node.items if not self._function(item.context_expr)]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [d for d in node.decorator_list if not self._function(d)]
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if self._function(node.value) else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_alias = isinstance(node.targets[0], ast.Name) and not isinstance(node.value, ast.Call)
        return ast.Pass() if is_alias and self._function(node.value) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Call) and self._function(node.func) and node.args:
            decorated: ast.AST = self.visit(node.args[0])
            return decorated
        if self._function(node):  # made in one place and entered in another
            return ast.parse("__import__('contextlib').nullcontext()", mode="eval").body
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """An alias that is left is spelled out, so that it is seen to be."""
        return ast.Name(self._function(node) or node.id, node.ctx)
