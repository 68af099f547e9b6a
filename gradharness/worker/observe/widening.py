"""Changes a case's numbers, for the eager runs that say how much of a difference is rounding."""

import contextlib
from collections.abc import Iterable, Iterator

import torch

_WIDE = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def widen(tensors: Iterable[torch.Tensor]) -> None:
    """Storage by storage, so that tensors which share memory still do."""
    # Each keeps its narrow storage alive, or another could take its address.
    widened: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    for tensor in tensors:
        if torch.nn.parameter.is_lazy(tensor) or tensor.dtype not in _WIDE:
            continue
        # A tensor that cannot be widened only costs the float64 run its say.
        with contextlib.suppress(RuntimeError), torch.inference_mode(tensor.is_inference()):
            data, storage = tensor.data, tensor.untyped_storage()
            if storage.data_ptr() not in widened:
                flat = data.as_strided([storage.nbytes() // data.element_size()], [1], 0)
                widened[storage.data_ptr()] = flat, flat.to(_WIDE[data.dtype])
            _, wide = widened[storage.data_ptr()]
            tensor.data = wide.as_strided(data.shape, data.stride(), data.storage_offset())


def nudge(tensors: Iterable[torch.Tensor], seed: int) -> None:
    """Whole numbers stay, since they may be masks or counts."""
    generator = torch.Generator().manual_seed(seed)
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
        if plain and tensor.dtype is torch.float32 and tensor.layout is torch.strided:
            with torch.inference_mode(tensor.is_inference()):
                data = tensor.data
                away = torch.randn(data.shape, generator=generator).to(data.device) * torch.inf
                if data.is_contiguous():
                    data.copy_(data.where(data == data.round(), data.nextafter(away)))


@contextlib.contextmanager
def default_dtype_kept() -> Iterator[None]:
    default = torch.get_default_dtype()
    try:
        yield
    finally:
        torch.set_default_dtype(default)


@contextlib.contextmanager
def float64_default() -> Iterator[None]:
    with default_dtype_kept():
        torch.set_default_dtype(torch.float64)
        yield
