"""Ways to cut and rewrite a program's tree."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import Any

from gradharness.grammar.tree import Block, Body, Node, Program, Scope, Step, nodes


def restrict(program: Program, kept: Set[int]) -> Program:
    """Only the nodes with these numbers, as `nodes` counts. A dropped block leaves its body."""
    numbers = itertools.count()

    def visit(body: Body) -> Iterator[Node]:
        for node in body:
            keep = next(numbers) in kept
            if not isinstance(node, Block | Scope):
                yield from [node] * keep
            elif inner := tuple(visit(node.body)):
                yield from [replace(node, body=inner)] if keep else inner

    return replace(program, body=tuple(visit(program.body)))


def without(program: Program, number: int) -> Program:
    return restrict(program, set(range(len(list(nodes(program.body))))) - {number})


def slices(program: Program) -> Iterator[frozenset[int]]:
    """For each statement, its number and those of the blocks around it."""
    numbers = itertools.count()

    def visit(body: Body, around: frozenset[int]) -> Iterator[frozenset[int]]:
        for node in body:
            here = around | {next(numbers)}
            yield from visit(node.body, here) if isinstance(node, Block | Scope) else [here]

    return visit(program.body, frozenset())


def each_node(
    program: Program, rewrite: Callable[[Node, Body], Iterator[Body]]
) -> Iterator[Program]:
    """`rewrite` gets each node and its later siblings, and yields what could replace them."""

    def visit(body: Body) -> Iterator[Body]:
        for index, node in enumerate(body):
            before, rest = body[:index], body[index + 1 :]
            yield from (before + tail for tail in rewrite(node, rest))
            if isinstance(node, Block | Scope):
                yield from ((*before, replace(node, body=b), *rest) for b in visit(node.body))

    return (replace(program, body=body) for body in visit(program.body))


def each_step(program: Program, change: Callable[[Step], Step]) -> Program:
    def visit(body: Body) -> Iterator[Node]:
        for node in body:
            if isinstance(node, Block | Scope):
                yield replace(node, body=tuple(visit(node.body)))
            else:
                yield change(node) if isinstance(node, Step) else node

    return replace(program, body=tuple(visit(program.body)))


def with_steps(program: Program, **changes: Any) -> Program:
    return each_step(program, lambda step: replace(step, **changes))
