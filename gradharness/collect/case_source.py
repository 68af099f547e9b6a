"""What triage can tell from, and do to, the source of a case that was not generated."""

from __future__ import annotations

import ast
import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.collect import imports
from gradharness.core.case import Case
from gradharness.grammar.tree import Context, Form, Op

# For each name, the context when its argument is true or absent, and when it is false.
_CONTEXTS = {
    "no_grad": (Context.NO_GRAD, Context.NO_GRAD),
    "enable_grad": (Context.ENABLE_GRAD, Context.ENABLE_GRAD),
    "set_grad_enabled": (Context.GRAD_ON, Context.GRAD_OFF),
    "inference_mode": (Context.INFERENCE, Context.INFERENCE_OFF),
}
_OPS = {
    "is_grad_enabled": Op.PROBE,
    "graph_break": Op.BREAK,
    "register_hook": Op.HOOK,
    "retain_grad": Op.RETAIN,
    "requires_grad_": Op.TRACK,
    "detach": Op.DETACH,
    "mark_dirty": Op.DIRTY_FUNCTION,
    **dict.fromkeys(("view", "t", "transpose", "permute", "squeeze", "unsqueeze"), Op.VIEW),
}


def with_calls(case: Case, calls: Sequence[str]) -> Case:
    return replace(case, source=f"{case.source.rstrip()}\n\n\nCALLS = {json.dumps(list(calls))}\n")


def may_import_contexts(case: Case) -> bool:
    """Whether code outside the file, from which the control cannot take them, may hold contexts."""
    named = imports.packages(imports.parse(case.source))
    files, installed = imports.neighbours(Path(case.path).parent, named)
    # By text in the neighbours, which may give a context another name.
    beside = any(name.encode() in file.read_bytes() for file in files for name in _CONTEXTS)
    live = any(context in case.words for context in Context)
    return bool(installed - {"gradharness"}) or beside or live


def words(case: Case) -> set[str]:
    """The trigger words in the user's code. Installed packages are not looked into."""
    return words_in(case.source).union(case.words)


def words_in(source: str | bytes) -> set[str]:
    return {str(word) for node in ast.walk(imports.parse(source)) for word in _words(node)}


def without_contexts(case: Case, calls: int) -> Case:
    """The control: the same file with every context made to do nothing."""
    tree = _RemoveContexts().visit(copy.deepcopy(imports.parse(case.source)))
    source = ast.unparse(ast.fix_missing_locations(tree)) if tree.body else case.source
    return with_calls(replace(case, source=source), ["grad"] * calls)


def _name(node: ast.AST) -> str:
    called = node.func if isinstance(node, ast.Call) else node
    return str(getattr(called, "attr", getattr(called, "id", "")))


def _words(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Call):
        name = _name(node)
        if name in _CONTEXTS:
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            is_off = any(isinstance(a, ast.Constant) and not a.value for a in arguments)
            yield _CONTEXTS[name][is_off]
        elif name in _OPS:
            yield _OPS[name]
        elif name.endswith("_") and not name.endswith("__"):
            yield Op.UPDATE
    elif isinstance(node, ast.Expr) and _name(node.value) in _CONTEXTS:
        yield "bare_call"
    for decorator in getattr(node, "decorator_list", ()):
        if _name(decorator) in _CONTEXTS:
            yield from (_CONTEXTS[_name(decorator)][0],) * (not isinstance(decorator, ast.Call))
            yield Form.DECORATOR


class _RemoveContexts(ast.NodeTransformer):
    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        node.items = [item for item in node.items if _name(item.context_expr) not in _CONTEXTS]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [d for d in node.decorator_list if _name(d) not in _CONTEXTS]
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if _name(node.value) in _CONTEXTS else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """A context that is made in one place and entered in another."""
        if _name(node) in _CONTEXTS:
            return ast.parse("__import__('contextlib').nullcontext()", mode="eval").body
        return self.generic_visit(node)
