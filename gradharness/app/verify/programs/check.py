"""One call of `gradharness.check`, on the last GPU or the CPU: check.py STEP DEVICE"""

import importlib.util
import sys
from typing import Any

import torch

import gradharness


def too_steep(graph: torch.fx.GraphModule, _: object) -> Any:
    """A backend whose results are right, and whose gradients are doubled."""
    return lambda *args: [out + (out - out.detach()) for out in graph(*args)]


def main(step: str, kind: str) -> None:
    device = f"cuda:{torch.cuda.device_count() - 1}" if kind == "cuda" else kind
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(16, 16, device=device), torch.randn(8, 16, device=device)

    def model(x: torch.Tensor) -> Any:
        return layer(x.to(device)).tanh()

    def bad_index(x: torch.Tensor) -> torch.Tensor:
        return x[torch.full([1], len(x), device=device)]

    def too_large(x: torch.Tensor) -> torch.Tensor:
        return x.new_ones(torch.cuda.mem_get_info()[1]).cumsum(0)[-1]

    thunders = ["thunder", "thunderfx"] if importlib.util.find_spec("thunder") else []
    given: dict[str, dict[str, Any]] = {
        "check_fault": {"fn": model, "compile": {"backend": too_steep}},
        "check_runners": {"fn": layer, "runners": ["script", *thunders]},
        "check_replay": {"fn": torch.compile(model, mode="reduce-overhead")},
        "check_history": {"fn": model, "runners": "aot_eager", "histories": "accumulation"},
        "check_bad_index": {"fn": bad_index, "runners": "aot_eager"},
        "check_full_gpu": {"fn": too_large, "runners": "aot_eager"},
    }
    skip = ["narrowing", "diagnosis", "repros"]
    print(gradharness.check(args=x, calls=["grad"], skip=skip, out=step, **given[step]))


if __name__ == "__main__":
    main(*sys.argv[1:])
