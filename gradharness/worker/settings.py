"""How every worker process is set up."""

import faulthandler
import warnings

import torch

# Loaded lazily by `graph_break()`, which would cost every new child over a second.
import torch._dynamo

from gradharness.worker.lifetime import bind_to_parent


def configure() -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 6):
        raise SystemExit(f"torch 2.6 or later is needed, and this is {torch.__version__}")
    bind_to_parent()
    faulthandler.enable(all_threads=False)
    warnings.simplefilter("ignore")
    # Parallelism comes from workers, and thread pools do not survive a fork.
    torch.set_num_threads(1)
    # TF32 rounds far more coarsely than the float32 tolerances allow for.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
