"""A runner is trusted only after it has compiled a trivial case and agreed on it."""

import torch

from gradharness.core import runner_names
from gradharness.core.case import GeneratedCase
from gradharness.core.result import Status
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.worker import runners
from gradharness.worker.compare.build import Job
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.evaluate import evaluate
from gradharness.worker.runners.base import Unavailable
from gradharness.worker.state.failure import describe

# It has no context in it, so a compiler with a grad-state fault still passes and gets tested.
_SOURCE = """\
import torch

CALLS = ["{mode}"]

def fn(x):
    return x + x

def make_inputs():
    return (torch.tensor([1.0, 2.0, 3.0], requires_grad=True),)
"""


def self_test(runner: str, device: str, forks: bool, channel: Channel) -> str:
    """Why the runner cannot work here, or nothing. Passing also warms this process."""
    if device == "cuda" and not torch.cuda.is_available():
        if torch.version.cuda is None:
            return f"torch {torch.__version__} is built without CUDA"
        return "torch finds no CUDA device"
    try:
        devices = runners.load(runner).devices
    except Unavailable as error:
        return str(error)
    except Exception as error:  # noqa: BLE001 - importing a compiler can raise anything
        return describe(error)
    if device not in devices:
        return f"{runner} runs only with --device {' or '.join(devices)}"
    source = _SOURCE.format(mode=runner_names.spec(runner).modes[0])
    if runner_names.spec(runner).name == AS_COMPILED:
        # The backend comes with each case, and Inductor takes long to start where it is not needed.
        source += 'TORCH_COMPILE = {"backend": "aot_eager"}\n'
    job = Job(GeneratedCase("self-test", source, program=""), runner, device, forks)
    outcome, _ = evaluate(job, channel)
    # A compiler that runs the case and gets it wrong does work here: its faults are findings, and
    # calling it unavailable would hide them.
    if outcome.status not in (Status.AGREE, Status.MISMATCH):
        return f"the self-test gave {outcome.status}: {outcome.detail}"
    if not any(call.compiled for call in outcome.calls):
        return "the self-test ran no compiled code"
    if any(mismatch.aspect == "process_state" for mismatch in outcome.mismatches):
        return f"the self-test broke its process: {outcome.detail}"
    return ""
