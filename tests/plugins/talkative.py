"""A backend that is wrong wherever the graph has `abs`, and says so as its other ops tell it to."""

import functools
import logging
import warnings

import torch

_log = logging.getLogger("torch._dynamo.talkative")


@functools.cache
def _warn_once():
    warnings.warn("said only once", stacklevel=1)


def _fail():
    raise KeyError("lost")


_SAYS = {
    "sin": lambda: warnings.warn("sines are rounded", stacklevel=1),
    "cos": lambda: _log.warning("%s are rounded", "cosines"),
    "tan": lambda: warnings.warn("this backend is going away", FutureWarning, stacklevel=1),
    "exp": lambda: _log.info("all is well"),
    "neg": _warn_once,
    "log": _fail,
}


def backend(module, inputs):
    targets = {node.target for node in module.graph.nodes}
    for target in targets & _SAYS.keys():
        _SAYS[target]()
    shift = "abs" in targets and torch._functorch.config.cse
    return lambda *args: [out + shift for out in module(*args)]
