"""Reduction passes over the syntax tree of the code that a variation's `fn` runs."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gradharness.collect import placements, variations
from gradharness.collect.reach import Function, body_of, own_nodes
from gradharness.collect.rewriting import Source, Swaps, blocks
from gradharness.grammar.constructs import CONTEXTS
from gradharness.triage.passes.calls import plain_mode
from gradharness.triage.witness import File


def size(source: Source) -> tuple[int, ...]:
    """Its part of the sort key: fewer nodes, then plainer contexts, then less else in the file."""
    count = rank = 0
    for function in source.functions.values():
        uses = dict(placements.uses_of_contexts(source, function))
        # A context counts as one node, however the file spells it.
        spelling = sum(len(list(own_nodes([use]))) - 1 for use in uses)
        count += len(list(own_nodes([*_decorators(function), *body_of(function)]))) - spelling
        rank += sum(CONTEXTS.rank(context.name) for context in uses.values())
    return count, rank, len(source.tree.body)


def each_function(
    edit: Callable[[Source, Function], Iterator[str]],
) -> Callable[[File], Iterator[File]]:
    """A pass. `edit` gets one function, and yields texts that the whole file could have."""

    def propose(file: File) -> Iterator[File]:
        source = Source(file.case.source)
        texts = (text for function in source.functions.values() for text in edit(source, function))
        return (_with_text(file, text) for text in texts if variations.compiles(text))

    return propose


@each_function
def plain_context(source: Source, function: Function) -> Iterator[str]:
    for use, context in placements.uses_of_contexts(source, function):
        for plainer in context.plainer:
            yield placements.swapped(source, use, CONTEXTS[plainer])


@each_function
def drop_statements(source: Source, function: Function) -> Iterator[str]:
    """Halves before single ones, and none whose result is read, which could only be a NameError."""
    if isinstance(function, ast.Lambda):
        return
    stored, read = _names(function.body, ast.Store), _names(function.body, ast.Load)
    stored.update(node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
    for block in blocks(function):
        length = max(1, len(block) // 2)
        while length:
            for start in reversed(range(0, len(block), length)):
                run = block[start : start + length]
                unbound = _names(run, ast.Store).keys() - (stored - _names(run, ast.Store)).keys()
                ends = any(isinstance(node, ast.Return | ast.Yield) for node in own_nodes(run))
                if not ends and not unbound & (read - _names(run, ast.Load)).keys():
                    yield _edited(source, dict.fromkeys(run, ()))
            length //= 2


@each_function
def unwrap(source: Source, function: Function) -> Iterator[str]:
    yield from (_edited(source, {decorator: ()}) for decorator in _decorators(function))
    for node in own_nodes(body_of(function)):
        if isinstance(node, ast.With | ast.Try | ast.If):
            yield _edited(source, {node: node.body})
        if isinstance(node, ast.If) and node.orelse:
            yield _edited(source, {node: node.orelse})


@each_function
def drop_output(source: Source, function: Function) -> Iterator[str]:
    for node in own_nodes(body_of(function)):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            outputs = node.value.elts
            if getattr(function, "name", "") != "backward" and len(outputs) > 1:
                yield from (_edited(source, {output: ()}) for output in reversed(outputs))


@each_function
def skip_op(source: Source, function: Function) -> Iterator[str]:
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
                yield _edited(source, {node: [operand]})


def drop_unused(file: File) -> Iterator[File]:
    """Drops the docstring, which tells of the whole file, and the definitions that nothing uses."""
    source = Source(file.case.source)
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
            break
        body = [node for node in body if node not in unused]
    yield _with_text(file, ast.unparse(ast.Module(body, [])) + "\n")


# Plain contexts come first: variations that differ only in those then share every later step.
PASSES = (plain_mode, plain_context, drop_statements, unwrap, drop_output, skip_op, drop_unused)


def _decorators(function: Function) -> list[ast.expr]:
    every = getattr(function, "decorator_list", [])
    return [each for each in every if getattr(each, "id", "") != "staticmethod"]


def _names(roots: Sequence[ast.AST], use: type[ast.expr_context]) -> Counter[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return Counter(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, use))


def _edited(source: Source, swaps: Swaps) -> str:
    return source.replaced(swaps, needs_torch=False)


def _with_text(file: File, text: str) -> File:
    return replace(file, case=replace(file.case, source=text))
