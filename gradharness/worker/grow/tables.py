"""torch's own tables of operators, modules and optimizers, and their samples.

They are private, but torch's own tests stand on them, and every release since 2.6 has them.
"""

import functools
import importlib.util
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from gradharness.worker.observe.randomness import reseed

_REQUIREMENTS = ("expecttest", "numpy")
_SAMPLES, _MOST_ELEMENTS = 100, 400
# Where an index is repeated, these keep whichever write comes last.
_OVERWRITING = re.compile(r"scatter|(\w*index_)?put|index_copy|.*max_unpool.*")


def problem() -> str:
    """Why the tables cannot be read here, or nothing."""
    if not (missing := [name for name in _REQUIREMENTS if not importlib.util.find_spec(name)]):
        return ""
    return (
        f"OpInfo needs {' and '.join(missing)}. Run `pip install {' '.join(missing)}` there, "
        "or install gradharness with its `operators` extra."
    )


@functools.cache
def operators() -> list[Any]:
    """From here on, this process fills unwritten memory with NaN, so that reading it shows."""
    from torch.testing._internal.common_methods_invocations import op_db

    torch.use_deterministic_algorithms(True, warn_only=True)
    return list(op_db)


def modules() -> list[Any]:
    from torch.testing._internal.common_modules import module_db

    return list(module_db)


def optimizers() -> list[Any]:
    from torch.testing._internal.common_optimizers import optim_db

    return list(optim_db)


def samples(draw: Callable[[], Iterable[Any]]) -> list[Any]:
    """The same ones, whatever was drawn before."""
    reseed(0)
    try:
        return list(itertools.islice(draw(), _SAMPLES))
    except Exception:  # noqa: BLE001 - some need a package that the tables do not
        return []


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def are_small(tensors: list[torch.Tensor]) -> bool:
    """Whether there are any, and literals can stand for them all."""
    fit = (t.layout is torch.strided and 0 < t.numel() <= _MOST_ELEMENTS for t in tensors)
    return bool(tensors) and all(fit)


def writes_twice(info: Any, sample: Any) -> bool:
    indices = (t for t in tensors_in([sample.args, sample.kwargs]) if t.dtype is torch.int64)
    repeats = any(t.unique().numel() < t.numel() for t in indices)
    return repeats and bool(_OVERWRITING.fullmatch(info.name))


def leaves_unwritten(info: Any) -> bool:
    """Whether its result may be whatever was in memory. Torch 2.6's table does not say."""
    return bool(getattr(info, "has_nondeterministic_output", "empty" in info.name))
