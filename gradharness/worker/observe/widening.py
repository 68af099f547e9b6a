"""Changes a case's numbers, for the eager runs that say how much of a difference is rounding."""

import contextlib
from collections.abc import Iterable, Iterator

import torch

from gradharness.worker.state.snapshot import contents, has_storage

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
        if not has_storage(tensor) or tensor.dtype not in _WIDE:
            continue
        # A tensor that cannot be widened only costs the float64 run its say.
        with contextlib.suppress(RuntimeError), torch.inference_mode(tensor.is_inference()):
            data, storage = tensor.data, tensor.untyped_storage()
            if storage.data_ptr() not in widened:
                flat = data.as_strided([storage.nbytes() // data.element_size()], [1], 0)
                widened[storage.data_ptr()] = flat, flat.to(_WIDE[data.dtype])
            _, wide = widened[storage.data_ptr()]
            tensor.data = wide.as_strided(data.shape, data.stride(), data.storage_offset())


def nudge(tensors: Iterable[torch.Tensor], seed: int, coarse: bool) -> None:
    """Moves each float32 number in its last place; or, if coarse, each float by up to 2 ** -7.

    That is towards zero, so that a probability stays one. Whole numbers stay as they are, since
    they may be masks or counts.
    """
    generator = torch.Generator().manual_seed(seed)
    dtypes = (torch.float16, torch.bfloat16, torch.float32) if coarse else (torch.float32,)
    for tensor in tensors:
        if has_storage(tensor) and tensor.dtype in dtypes and contents(tensor) is not None:
            drawn = torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
            chance = drawn.to(tensor.device)
            with torch.inference_mode(tensor.is_inference()), contextlib.suppress(RuntimeError):
                data = tensor.data  # which an expanded tensor refuses to have written
                if coarse:
                    moved = (data * (1 - chance * 2**-7)).to(data.dtype)
                else:
                    moved = data.nextafter((chance - 0.5) * torch.inf).where(chance != 0.5, data)
                data.copy_(data.where(data == data.round(), moved))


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
