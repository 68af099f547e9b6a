"""The reduction pass for a program that calls one of OpInfo's operators."""

from collections.abc import Iterator
from dataclasses import replace

from gradharness.grammar.tree import MUL, Block, Body, Node, Program, Scope, Step


def plain_operator(program: Program) -> Iterator[Program]:
    """A plain statement for every call at once, since a fault may need them to be alike.

    These proposals are the same for all operators, so after the first they are look-ups.
    """
    if program.operator:
        for op in (MUL.op, *program.operator.plainer):
            yield replace(program, body=_with(op, program.body))


def _with(op: str, body: Body) -> Body:
    def swapped(node: Node) -> Node:
        if isinstance(node, Block | Scope):
            return replace(node, body=_with(op, node.body))
        return replace(node, op=op) if isinstance(node, Step) and node.op == "operator" else node

    return tuple(map(swapped, body))
