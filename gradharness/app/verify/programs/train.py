"""Trains with dropout, autocast and CUDA graphs: train.py DEVICE eager_draws|own_draws|fault"""

import itertools
import sys
import zlib
from collections import Counter
from typing import Any

import torch
import torch._inductor.config
from torch import nn
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

STEPS, FIRST_REPLAY = 8, 2


def wrong_when_replayed(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    """Inductor with CUDA graphs, whose gradients are doubled from the first replay on."""
    compiled: Any = torch._inductor.compile(graph, inputs, {"triton.cudagraphs": True})
    calls = itertools.count()

    def run(*args: Any) -> Any:
        extra = next(calls) >= FIRST_REPLAY
        return [out + (out - out.detach()) * extra for out in compiled(*args)]

    return run


def count(name: str, counts: Counter[str]) -> None:
    method = getattr(CUDAGraphTreeManager, name)

    def counted(*args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return method(*args, **kwargs)

    setattr(CUDAGraphTreeManager, name, counted)


def main(device: str, variant: str) -> None:
    graphs: Counter[str] = Counter()
    for name in ("run_eager", "record_function", "execute_node"):
        count(name, graphs)
    torch._inductor.config.fallback_random = variant != "own_draws"
    torch.manual_seed(0)
    layers = nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(0.2), nn.Linear(64, 8)
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    how: dict[str, Any] = {"mode": "reduce-overhead"}
    forward = torch.compile(
        model, **{"backend": wrong_when_replayed} if variant == "fault" else how
    )
    for _ in range(STEPS):
        with torch.autocast(device, torch.bfloat16):
            loss = forward(torch.randn(64, 32, device=device)).float().square().mean()
        # Only now, so that each forward meets the gradients of the last backward.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if variant != "fault":
        model.eval()
        with torch.no_grad(), torch.autocast(device, torch.bfloat16):
            for _ in range(FIRST_REPLAY + 2):
                forward(torch.randn(64, 32, device=device))
    if device == "cuda" and not graphs["execute_node"]:
        sys.exit("no CUDA graph was replayed")
    state = torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()
    print("END", dict(graphs), "random state", zlib.crc32(bytes(state.tolist())), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
