"""Seeds every source of random numbers, and tells whether a call drew any."""

import functools
import hashlib
import random
import sys

import torch

from gradharness.worker.observe import gpu


def reseed(seed: int) -> None:
    # torch.manual_seed would also queue a stack trace for each accelerator that is not in use.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)


def draws_since(seed: int) -> str:
    """A digest of the random state, or nothing if it is still as `seed` set it."""
    now = _states()
    # From generators of their own, since backward may go on to draw from the real ones.
    devices = ("cpu", "cuda")[: len(now)]
    seeded = (torch.Generator(device).manual_seed(seed).get_state() for device in devices)
    return "" if all(map(torch.equal, now, seeded)) else random_state()


def random_state() -> str:
    # Private, in 2.6 and later: under a torch.func transform, not even a plain tensor can be read.
    with torch._C._DisableFuncTorch():
        return hashlib.sha256(bytes(torch.cat(_states()).tolist())).hexdigest()


def _states() -> list[torch.Tensor]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpu]


@functools.cache
def is_alike_in_float64(device: str) -> bool:
    """CUDA's dropout deals its numbers out by the width of the elements, and so makes another mask
    from the same ones. The generator ends in the same state, so `draws_since` cannot tell.
    """
    if device == "cpu":
        return True
    gpu.start()

    def mask(dtype: torch.dtype) -> torch.Tensor:
        ones = torch.ones(1 << 16, dtype=dtype, device=device)
        reseed(0)
        return torch.dropout(ones, 0.5, True) > 0

    return all(mask(torch.float64).equal(mask(dtype)) for dtype in (torch.float32, torch.bfloat16))
