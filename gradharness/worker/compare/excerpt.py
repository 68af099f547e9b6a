"""The few elements of a tensor that a mismatch shows, and that its repro reads."""

import torch

_SHOWN = 6


def part(tensor: torch.Tensor, worst: int) -> slice:
    """All of a small tensor; of a large one, the elements from the worst."""
    start = worst if tensor.numel() > _SHOWN else 0
    return slice(start, start + _SHOWN)


def show(tensor: torch.Tensor, worst: int = 0) -> str:
    flat, shown = tensor.reshape(-1), part(tensor, worst)
    numbers = ", ".join(
        f"{number:.7g}" if isinstance(number, float | complex) else str(number)
        for number in flat[shown].tolist()
    )
    return f"[{numbers}]" + f" from element {shown.start} of {len(flat)}" * (len(flat) > _SHOWN)


def gap(expected: torch.Tensor, actual: torch.Tensor, worst: int) -> float:
    """The largest finite difference among those shown."""
    want, got = (t.reshape(-1)[part(t, worst)].to(torch.complex128) for t in (expected, actual))
    return float((want - got).abs().nan_to_num(0.0, 0.0).max())


def spelled(expression: str, tensor: torch.Tensor, worst: int) -> str:
    """The Python that gives those elements as a list of real numbers."""
    shown = part(tensor, worst)
    flat = f"{expression}.flatten()" + f"[{shown.start}:{shown.stop}]" * (tensor.numel() > _SHOWN)
    return (
        f"torch.view_as_real({flat}.resolve_conj()).tolist()"
        if tensor.is_complex()
        else f"{flat}.tolist()"
    )
