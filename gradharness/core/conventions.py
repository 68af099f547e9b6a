"""What the controller, the workers and the repro scripts must agree on. Imports nothing."""

# Set in every worker, where `check` must not start workers of its own without end.
WORKER_VARIABLE = "GRADHARNESS_WORKER"
# A folder for the workers of one environment, which goes when they do.
SCRATCH_VARIABLE = "GRADHARNESS_SCRATCH"
# In a program that is watched: the prefix of the Python that can be, and `watch_log.Orders`.
PYTHON_VARIABLE = "GRADHARNESS_WATCHED_PYTHON"
WATCH_VARIABLE = "GRADHARNESS_WATCH"
# For `recheck`, when the run started, in seconds since the epoch.
SINCE_VARIABLE = "GRADHARNESS_SINCE"
# How a CUDA worker is told which of the GPUs that it sees is its own, and its share in bytes.
GPU_INDEX_VARIABLE = "GRADHARNESS_GPU_INDEX"
GPU_SHARE_VARIABLE = "GRADHARNESS_GPU_BYTES"
# What a worker is given and a person would not set, so that a script must not depend on it.
NOT_FOR_SCRIPTS = ("TRITON_INTERPRET", "PYTHONHASHSEED")

# The second and third are raised by the index of the call.
LOAD_SEED = 0
INPUT_SEED = 1000
CALL_SEED = 2000
