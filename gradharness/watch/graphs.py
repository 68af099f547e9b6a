"""A graph that dynamo has captured, kept as it was before its backend could edit it."""

import copy
import itertools
import re
from collections.abc import Iterator

import torch
from torch.fx import GraphModule

_serial = itertools.count()
# What dynamo spells out in the name of an input, as in `L_self_modules_head_parameters_bias_`.
_STEPS = re.compile(r"_(?:modules|parameters|buffers)_")


class Graph:
    def __init__(self, captured: GraphModule) -> None:
        self.serial = next(_serial)
        self.module = _copied(captured)
        self.input_names = list(_names(captured))
        self.is_new = True
        # How many operations eager runs for it, once it has.
        self.operations: int | None = None


def _copied(captured: GraphModule) -> GraphModule:
    made = GraphModule(captured, copy.deepcopy(captured.graph))
    for node in made.graph.nodes:
        node.meta = {}  # which holds fake tensors, and through them all of the compile
    for name, child in list(made.named_children()):
        if isinstance(child, GraphModule):
            setattr(made, name, _copied(child))
    return made


def _names(captured: torch.fx.GraphModule) -> Iterator[str]:
    for node in captured.graph.find_nodes(op="placeholder"):
        name = re.sub(r"^[LG]_", "", str(node.target)).strip("_")
        yield _STEPS.sub(".", name)
