"""Ways to cut and rewrite a program's tree."""

import itertools
import re
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import Any

from gradharness.grammar.constructs import OPERANDS, STATEMENTS
from gradharness.grammar.constructs.operands import BY_AGE
from gradharness.grammar.tree import (
    Block,
    Body,
    Node,
    Operator,
    Program,
    Scope,
    Step,
    each_step,
    nodes,
    steps,
)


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

    part = replace(program, body=tuple(visit(program.body)))
    first = next(steps(part.body), None)
    if first and first.operator and first != next(steps(program.body)):
        return _starting_with(part, first.operator, first.operand in BY_AGE)
    return part


def _starting_with(part: Program, operator: Operator, is_on_a_result: bool) -> Program:
    """An operator fits few shapes and dtypes, so x becomes a tensor like the one that it had."""
    if operator.operand:
        return replace(part, x=operator.operand) if is_on_a_result else part
    if "{a}" in operator.code or not operator.inputs:
        return part
    (name, *inputs), (x, *makes) = operator.inputs, operator.makes
    code = re.sub(rf"\b{name}\b", "{a}", operator.code)
    on_x = replace(operator, code=code, inputs=tuple(inputs), makes=tuple(makes))
    return replace(with_operator(part, operator, on_x), x=x)


def without(program: Program, number: int) -> Program:
    return restrict(program, set(range(len(list(nodes(program.body))))) - {number})


def bypassed(program: Program, number: int) -> Program:
    """Without that statement. Those that took its result take its operand."""
    places = (n for n, node in enumerate(nodes(program.body)) if isinstance(node, Step))
    # Each tensor made so far, as the number of the step that made it or the name of an input.
    before: list[int | str] = []
    after: list[int | str] = []

    def rewire(step: Step) -> Step:
        place, age = next(places), OPERANDS[step.operand].age
        taken = step.operand if age is None else before[age] if age < len(before) else "x"
        if isinstance(taken, str):
            operand = "last" if taken == "x" and not after else taken
        else:
            operand = BY_AGE[min(after.index(taken), len(BY_AGE) - 1)]
        if STATEMENTS[step.op].makes_tensor:
            before.insert(0, taken if place == number else place)
            after[:0] = [place] * (place != number)
        return replace(step, operand=operand)

    return without(each_step(program, rewire), number)


def slices(program: Program) -> Iterator[frozenset[int]]:
    """For each statement, its number and those of the blocks around it."""
    numbers = itertools.count()

    def visit(body: Body, around: frozenset[int]) -> Iterator[frozenset[int]]:
        for node in body:
            here = around | {next(numbers)}
            yield from visit(node.body, here) if isinstance(node, Block | Scope) else [here]

    return visit(program.body, frozenset())


def each_node(
    rewrite: Callable[[Node, Body], Iterator[Body]],
) -> Callable[[Program], Iterator[Program]]:
    """A pass. `rewrite` gets a node and its later siblings, and yields what could replace them."""

    def visit(body: Body) -> Iterator[Body]:
        for index, node in enumerate(body):
            before, rest = body[:index], body[index + 1 :]
            yield from (before + tail for tail in rewrite(node, rest))
            if isinstance(node, Block | Scope):
                yield from ((*before, replace(node, body=b), *rest) for b in visit(node.body))

    return lambda program: (replace(program, body=body) for body in visit(program.body))


def with_steps(program: Program, **changes: Any) -> Program:
    return each_step(program, lambda step: replace(step, **changes))


def with_operand(program: Program, old: str, new: str) -> Program:
    return each_step(program, lambda s: replace(s, operand=new) if s.operand == old else s)


def with_input(program: Program, new: str) -> Program:
    """With that input wherever a statement works on x, under any name."""
    made = 0

    def change(step: Step) -> Step:
        nonlocal made
        age = OPERANDS[step.operand].age
        is_x = step.operand == "x" or (age is not None and age >= made)
        made += STATEMENTS[step.op].makes_tensor
        return replace(step, operand=new) if is_x else step

    return each_step(program, change)


def with_op(program: Program, old: Operator, new: str) -> Program:
    return each_step(program, lambda s: replace(s, op=new) if s.operator == old else s)


def with_operator(program: Program, old: Operator, new: Operator) -> Program:
    return each_step(program, lambda s: replace(s, operator=new) if s.operator == old else s)


def without_in_inputs(program: Program, text: str) -> Program:
    def change(step: Step) -> Step:
        if step.operator is None:
            return step
        makes = tuple(make.replace(text, "") for make in step.operator.makes)
        return replace(step, operator=replace(step.operator, makes=makes))

    return each_step(replace(program, x=program.x.replace(text, "")), change)


def without_contexts(program: Program, mode: str = "grad") -> Program:
    """The same statements, with no context in or around them."""
    kept = {n for n, node in enumerate(nodes(program.body)) if isinstance(node, Step | Scope)}
    return replace(restrict(program, kept), calls=(mode,) * len(program.calls))
