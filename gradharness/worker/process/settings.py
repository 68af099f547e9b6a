"""How every worker process is set up."""

import faulthandler
import gc

import torch

# Loaded lazily by `graph_break()`, which would cost every new child over a second.
import torch._dynamo

from gradharness.worker.process.lifetime import bind_to_parent
from gradharness.worker.state import remarks


def configure() -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 6):
        raise SystemExit(f"torch 2.6 or later is needed, and this is {torch.__version__}")
    bind_to_parent()
    faulthandler.enable(all_threads=False)
    remarks.install()
    # Compilers make objects by the million, and the default looks for cycles after every 700.
    gc.set_threshold(50_000)
    # Parallelism comes from workers, and thread pools do not survive a fork.
    torch.set_num_threads(1)
    # TF32 rounds far more coarsely than the float32 tolerances allow for.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
