"""`check` on a pretrained distilgpt2, against running and differentiating both sides directly."""

import os
import sys
import tempfile

from benchmarks.measure import judge, memory, watch
from gradharness.core.case import DEFAULT_CALLS
from gradharness.core.limits import GIB

MODEL = "distilbert/distilgpt2"
RUNNERS = ["aot_eager", "inductor"]


def main(arguments: list[str]) -> None:
    def side(name: str):
        # Each with an empty compile cache, as for a model that is new to the machine.
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", __name__, name, *(arguments or RUNNERS)]
            cost = watch(command, memory, env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache})
        assert cost.status == 0, f"{name} failed"
        return cost

    side("download")
    theirs, ours = side("direct"), side("check")
    for name, cost in (("direct", theirs), ("check", ours)):
        print(f"  {name}: {cost.seconds:.0f} s, {cost.peak_bytes / GIB:.2f} GiB")
    judge("time over the direct run's", ours.seconds / theirs.seconds, most=2)
    judge("peak memory over the direct run's", ours.peak_bytes / theirs.peak_bytes, most=2)


def run(name: str, runners: list[str]) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    import gradharness

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = torch.randint(50257, (1, 32), generator=torch.Generator().manual_seed(0))
    inputs = {"input_ids": tokens, "use_cache": False}

    def observe(fn, mode):
        model.zero_grad()
        with torch.inference_mode(mode == "inference"), torch.set_grad_enabled(mode == "grad"):
            logits = fn(**inputs).logits
        if logits.requires_grad:
            logits.sum().backward()
        return [logits, *(p.grad for p in model.parameters() if p.grad is not None)]

    if name == "check":
        print(gradharness.assert_agrees(model, inputs, runners=runners))
    for runner in runners * (name == "direct"):
        compiled = torch.compile(model, backend=runner)
        for mode in DEFAULT_CALLS:
            pairs = zip(observe(model, mode), observe(compiled, mode), strict=True)
            gap = max(float((want - got).detach().abs().max()) for want, got in pairs)
            print(f"  {runner}, {mode}: the largest difference is {gap:.2g}")


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:])
