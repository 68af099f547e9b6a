"""python replant.py FAULT[@RANK] SCRIPT [ARG]... runs a script with a fault in aot_eager."""

import os
import runpy
import sys

import torch
from torch._dynamo.backends import registry

FAULT = sys.argv[1].removesuffix(f"@{os.getenv('RANK')}")


def backend(graph, inputs, **options):
    for node in list(graph.graph.nodes):
        if FAULT == "no_grad" and node.target is torch._C._set_grad_enabled:
            graph.graph.erase_node(node)
        elif FAULT == "tanh" and node.target is torch.tanh:
            node.target = torch.sigmoid
    graph.recompile()
    return graph.forward


registry._lazy_import()
registry._COMPILER_FNS["aot_eager"] = backend
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
