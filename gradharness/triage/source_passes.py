"""Reduction passes over the code that a variation's `fn` runs, and their sort key."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gradharness.collect import placements
from gradharness.collect.reach import Function, body_of, own_nodes
from gradharness.collect.rewriting import Source, Swaps, blocks
from gradharness.grammar.constructs import CONTEXTS


class Proposal(NamedTuple):
    # The same after edits elsewhere, so that what failed is not paid for twice.
    change: str
    text: Callable[[], str]


def sort_key(source: Source) -> tuple[int, int]:
    """Smaller is simpler: fewer nodes, and then plainer contexts."""
    size = rank = 0
    for function in source.functions.values():
        uses = dict(placements.uses_of_contexts(source, function))
        # A context counts as one node, however the file spells it.
        spelling = sum(len(list(own_nodes([use]))) - 1 for use in uses)
        size += len(list(own_nodes([*_decorators(function), *body_of(function)]))) - spelling
        rank += sum(CONTEXTS.rank(context.name) for context in uses.values())
    return size, rank


def proposals(source: Source) -> Iterator[Proposal]:
    # Plain contexts come first: variations that differ only in those then share every later step.
    for propose in (plain_context, drop_statements, unwrap, drop_output, skip_op):
        for name, function in source.functions.items():
            for change, text in propose(source, function):
                yield Proposal(f"{name}: {change}", text)


def plain_context(source: Source, function: Function) -> Iterator[Proposal]:
    for use, context in placements.uses_of_contexts(source, function):
        for plainer in context.plainer:
            swapped = partial(placements.swapped, source, use, CONTEXTS[plainer])
            yield Proposal(f"{context.name} to {plainer}", swapped)


def drop_statements(source: Source, function: Function) -> Iterator[Proposal]:
    """Halves before single ones, and none whose result is read, which could only be a NameError."""
    if isinstance(function, ast.Lambda):
        return
    stored, read = _names(function.body, ast.Store), _names(function.body, ast.Load)
    stored.update(node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
    for block in blocks(function):
        size = max(1, len(block) // 2)
        while size:
            for start in reversed(range(0, len(block), size)):
                run = block[start : start + size]
                unbound = _names(run, ast.Store).keys() - (stored - _names(run, ast.Store)).keys()
                ends = any(isinstance(node, ast.Return | ast.Yield) for node in own_nodes(run))
                if not ends and not unbound & (read - _names(run, ast.Load)).keys():
                    yield _proposal(source, dict.fromkeys(run, ()))
            size //= 2


def unwrap(source: Source, function: Function) -> Iterator[Proposal]:
    yield from (_proposal(source, {decorator: ()}) for decorator in _decorators(function))
    for node in own_nodes(body_of(function)):
        if isinstance(node, ast.With | ast.Try | ast.If):
            yield _proposal(source, {node: node.body})
        if isinstance(node, ast.If) and node.orelse:
            yield _proposal(source, {node: node.orelse})


def drop_output(source: Source, function: Function) -> Iterator[Proposal]:
    for node in own_nodes(body_of(function)):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            outputs = node.value.elts
            if getattr(function, "name", "") != "backward" and len(outputs) > 1:
                yield from (_proposal(source, {output: ()}) for output in reversed(outputs))


def skip_op(source: Source, function: Function) -> Iterator[Proposal]:
    """An operand in place of the op on it."""
    nodes = list(own_nodes(body_of(function)))
    local = {*_names(body_of(function), ast.Store), *(each.arg for each in function.args.args)}
    local -= {"self", "ctx"}
    unread = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        match node:
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case ast.Call(ast.Attribute(holder), arguments) if node not in unread:
                operands = [holder, *arguments[:1]]
            case ast.Call(_, arguments) if node not in unread:
                operands = arguments[:1]
            case _:
                continue
        for operand in operands:
            if not isinstance(operand, ast.Starred) and local & _names([operand], ast.Load).keys():
                yield _proposal(source, {node: [operand]})


def tidied(source: Source) -> str:
    """Without the docstring, which tells of the file, and the definitions that nothing uses now."""
    body = source.tree.body[ast.get_docstring(source.tree) is not None :]
    while True:
        read = {node.id for each in body for node in ast.walk(each) if isinstance(node, ast.Name)}
        read |= {"fn", "make_inputs", "history"}
        unused = [
            node
            for node in body
            if isinstance(node, ast.FunctionDef | ast.ClassDef)
            and not (node.name in read or node.name.startswith("__") or node.decorator_list)
        ]
        if not unused:
            return ast.unparse(ast.Module(body, [])) + "\n"
        body = [node for node in body if node not in unused]


def _decorators(function: Function) -> list[ast.expr]:
    every = getattr(function, "decorator_list", [])
    return [each for each in every if getattr(each, "id", "") != "staticmethod"]


def _names(roots: Sequence[ast.AST], use: type[ast.expr_context]) -> Counter[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return Counter(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, use))


def _proposal(source: Source, swaps: Swaps) -> Proposal:
    change = [[ast.unparse(node) for node in (old, *new)] for old, new in swaps.items()]
    return Proposal(str(change), partial(source.replaced, swaps, needs_torch=False))
