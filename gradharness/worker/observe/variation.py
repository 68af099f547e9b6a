"""Boils the results of a repeated call down to a few statistics for each tensor."""

from collections import defaultdict

import torch

from gradharness.worker.state.snapshot import contents

_MOST_ELEMENTS = 1 << 16


class Variation:
    def __init__(self) -> None:
        self.statistics: dict[tuple[str, str], dict[str, list[float]]] = {}
        self._last: dict[tuple[str, str], tuple[torch.Tensor, float]] = {}

    def add(
        self,
        group: str,
        where: str,
        tensor: torch.Tensor,
        owner: torch.Tensor | None = None,
        loss: float = 0.0,
    ) -> None:
        """For a gradient, `owner` is the tensor that has it and `loss` what was differentiated."""
        if (flat := _flat(tensor)) is None:
            return
        series = defaultdict(list, self.statistics.get((group, where), {}))
        series["norm"].append(float(flat.norm()))
        series["sum"].append(float(flat.sum()))
        # A gradient times its tensor follows the loss, unless backward drew a mask of its own.
        values = None if owner is None else _flat(owner)
        along = float(flat @ values) if values is not None and values.shape == flat.shape else 0.0
        if (last := self._last.get((group, where))) and last[0].shape == flat.shape:
            series["step"].append(float((flat - last[0]).norm()))
            if owner is not None:
                series["fit"].append(abs(along - loss - last[1]))
                series["scale"].append(abs(along) + abs(loss))
        self._last[group, where] = flat, along - loss
        self.statistics[group, where] = dict(series)


def _flat(tensor: torch.Tensor) -> torch.Tensor | None:
    data = contents(tensor)
    if data is None or data.is_sparse or data.is_complex() or not data.numel():
        return None
    flat = data.reshape(-1)
    return (
        flat[:: len(flat) // _MOST_ELEMENTS | 1]
        .to("cpu", torch.float64, copy=True)
        .nan_to_num(0, 0, 0)
    )
