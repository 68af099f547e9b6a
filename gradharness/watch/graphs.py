"""A graph that dynamo has captured, kept as it was before its backend could edit it."""

import copy
import functools
import itertools
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx import GraphModule

from gradharness.watch.eager import threads

_serial = itertools.count()
# What dynamo spells out in the name of an input, as in `L_self_modules_head_parameters_bias_`.
_STEPS = re.compile(r"_(?:modules|parameters|buffers)_")


class Graph:
    def __init__(self, captured: GraphModule, code: types.CodeType | None) -> None:
        """`code` is that of the function, if the graph goes on to its return."""
        self.serial, self._code = next(_serial), code
        self.eager: Callable[..., Any] = abs
        self.input_names: list[str] = []
        if problem := threads.attempt(functools.partial(self._keep, captured)):
            self.eager = functools.partial(_unavailable, problem)
        self.is_new = True
        # How many operations eager runs for it, once it has.
        self.operations: int | None = None

    def is_all_of(self, fn: Any) -> bool:
        if self._code is None:
            return False
        # What torch puts around a module of its own, and which calls nothing else.
        is_wrapper = self._code.co_filename.endswith("external_utils.py")
        return is_wrapper or self._code is getattr(getattr(fn, "forward", fn), "__code__", None)

    def _keep(self, captured: GraphModule) -> None:
        self.eager, self.input_names = _copied(captured), list(_names(captured))


def _unavailable(problem: str, *_: object) -> None:
    threads.stop(problem)


def _copied(captured: GraphModule) -> GraphModule:
    made = GraphModule(captured, copy.deepcopy(captured.graph))
    for node in made.graph.nodes:
        node.meta = {}  # which holds fake tensors, and through them all of the compile
    for name, child in list(made.named_children()):
        if isinstance(child, GraphModule):
            setattr(made, name, _copied(child))
    return made


def _names(captured: GraphModule) -> Iterator[str]:
    for node in captured.graph.find_nodes(op="placeholder"):
        name = re.sub(r"^[LG]_", "", str(node.target)).strip("_")
        yield _STEPS.sub(".", name)
