"""How every worker process is set up."""

import faulthandler
import gc
import os

import torch

# Loaded lazily by `graph_break()`, which would cost every new child over a second.
import torch._dynamo
import torch._inductor.config

from gradharness.core import conventions
from gradharness.worker.process.lifetime import bind_to_parent
from gradharness.worker.setup import remarks

# Each C++ compiler takes several hundred MB.
_MOST_BUILDS = 8


def configure() -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 6):
        raise SystemExit(f"torch 2.6 or later is needed, and this is {torch.__version__}")
    bind_to_parent()
    if since := os.environ.pop(conventions.SINCE_VARIABLE, ""):
        _drop_stale_kernels(float(since))
    faulthandler.enable(all_threads=False)
    remarks.install()
    # Compilers make objects by the million, and the default looks for cycles after every 700.
    gc.set_threshold(50_000)
    # Parallelism comes from workers, and thread pools do not survive a fork.
    torch.set_num_threads(1)
    # TF32 rounds far more coarsely than the float32 tolerances allow for.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def build_kernels_in_parallel() -> None:
    """For a process that will not fork again, and whose model is the only one being checked."""
    os.environ["TORCH_WARM_POOL"] = "0"  # or else processes start, to build Triton's kernels
    torch._inductor.config.compile_threads = min(len(os.sched_getaffinity(0)), _MOST_BUILDS)


def _drop_stale_kernels(since: float) -> None:
    """Inductor keeps a built kernel by its source, so a fix in one of torch's headers would go
    unseen. An empty cache costs many seconds, and so is used only if a header has changed.
    """
    tree = os.walk(os.path.join(os.path.dirname(torch.__file__), "include"), followlinks=True)
    headers = (os.path.join(folder, name) for folder, _, names in tree for name in names)
    if any(os.lstat(header).st_ctime > since for header in headers):
        scratch = os.environ[conventions.SCRATCH_VARIABLE]
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(scratch, "inductor")
