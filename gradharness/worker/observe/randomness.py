"""Seeds every source of random numbers, and tells whether a call drew any."""

import hashlib
import random
import sys

import torch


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
    now = [
        torch.get_rng_state(),
        *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else ()),
    ]
    # From generators of their own, since backward may go on to draw from the real ones.
    devices = ("cpu", "cuda")[: len(now)]
    seeded = (torch.Generator(device).manual_seed(seed).get_state() for device in devices)
    if all(map(torch.equal, now, seeded)):
        return ""
    return hashlib.sha256(bytes(torch.cat(now).tolist())).hexdigest()
