"""Inductor's and AOTAutograd's graph caches: empty for each case, or filled for `+cached`."""

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

# Private, in 2.6 and later: the caches have no public switches, counters or place of their own.
import torch._functorch.config
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map_only

from gradharness.core import conventions
from gradharness.core.case import AMBIENT_MODES, grad_mode
from gradharness.core.text import headline
from gradharness.worker.runners.base import Compiled, Refusal, Subject
from gradharness.worker.runners.wrapper import stand_in
from gradharness.worker.state import modes
from gradharness.worker.state.backward import backward, roots
from gradharness.worker.state.failure import describe
from gradharness.worker.state.snapshot import leaves
from gradharness.worker.state.walk import Place

NOT_WARMED = Refusal(r"^NotImplementedError: the cache could not be warmed", ("build",))


def start_empty() -> None:
    """Moves both to a folder of this process's own, so that no result depends on an earlier case.

    Built kernels stay in the shared folder, since each is found by its whole source.
    """
    if not (scratch := os.environ.get(conventions.SCRATCH_VARIABLE)):
        return  # this is a repro, and no worker
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.codecache import FxGraphCache

    folder = os.path.join(scratch, str(os.getpid()))
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)
    for cache in (FxGraphCache, AOTAutogradCache):
        place = os.path.join(folder, cache.__name__)
        cache._get_tmp_dir = staticmethod(lambda place=place: place)  # type: ignore[method-assign]


def warm(subject: Subject, compile_anew: Callable[[], Callable[..., Any]]) -> None:
    """Fills the caches under the other ambient modes.

    A key that leaves the mode out would serve a graph that was compiled under `no_grad` to a
    training step, in another process and days later.
    """
    # Torch 2.6 has AOTAutograd's off by default.
    torch._functorch.config.enable_autograd_cache = True
    own = grad_mode(modes.current())
    for mode in (mode for mode in AMBIENT_MODES if mode != own):
        try:
            with modes.ambient("grad"), subject.state.preserved():
                args, kwargs = tree_map_only(torch.Tensor, stand_in, (subject.args, subject.kwargs))
                with modes.ambient(mode):
                    output = compile_anew()(*args, **kwargs)
                # A training graph is stored only once its backward has been compiled.
                backward(roots(leaves(Place("output", "output"), output), strided=False))
        except Exception as error:  # noqa: BLE001 - the plain runner reports it, if it is a fault
            cause = headline(describe(error))
            raise NotImplementedError(
                f"the cache could not be warmed under {mode}: {cause}"
            ) from None
        torch.compiler.reset()


def counted(compiled: Compiled) -> Compiled:
    """A call counts as compiled only if the caches were consulted, and not bypassed."""
    before = _look_ups()
    return replace(compiled, executions=lambda: compiled.executions() * (_look_ups() > before))


def _look_ups() -> int:
    graphs, autograd = counters["inductor"], counters["aot_autograd"]
    return int(
        graphs["fxgraph_cache_hit"] + graphs["fxgraph_cache_miss"] + autograd["autograd_cache_hit"]
    )
