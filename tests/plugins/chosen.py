"""A backend with the fault that $FAULT names: one of the mutation benchmark's, or of these."""

import os
import runpy
from pathlib import Path

import torch

_FAULTS = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "faults.py")
_on_outputs = _FAULTS["_in_outputs"]


def _refusing(run):
    try:
        raise NotImplementedError("this backend has no sine")
    except NotImplementedError:
        raise RuntimeError("lowering failed")  # noqa: B904 - only its context says why


def _misusing_a_kernel(run):
    return lambda *args: [torch.ones(2, dtype=torch.int32).softmax(0)]


_OWN = {
    "other_draws": lambda run: lambda *args: (torch.rand(3), run(*args))[1],
    # Unlike that one, also while the random operations are pinned.
    "first_number_skipped": lambda run: lambda *args: (torch.empty(1).uniform_(), run(*args))[1],
    "outputs_halved": _on_outputs(lambda t: t / 2),
    "outputs_copied": _on_outputs(torch.clone),
    "last_place_off": _on_outputs(lambda t: t * (1 + torch.finfo(t.dtype).eps)),
    "scalars_doubled": _on_outputs(lambda t: t if t.ndim else t * 2),
    "scalar_gradient_negated": _on_outputs(
        lambda t: t if t.ndim else _FAULTS["_skewed"](t, torch.neg)
    ),
    "input_returned": lambda run: lambda *args: [args[-1]],
    "run_without_grad": torch.no_grad(),
    "refusing": _refusing,
    "misusing_a_kernel": _misusing_a_kernel,
}


def backend(graph, inputs):
    """Of several names, each later fault is put around the one before."""
    run = graph.forward
    for name in os.getenv("FAULT", "").split():
        within = _FAULTS["WITHIN"].get(name)
        run = within(graph) if within else (_OWN | _FAULTS["AROUND"])[name](run)
    return run
