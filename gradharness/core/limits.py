"""The stated limits, each far above what an honest case needs."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

CASE_BYTES = MIB
# A case's neighbours and data files together, where they must travel to another machine.
NEIGHBOUR_BYTES = 64 * MIB
KNOWN_BYTES = MIB
BASELINE_BYTES = 256 * MIB
CALLS = 100
JOBS = 1024
SHARDS = 10_000
FUZZ_CASES = 1_000_000
DEEP_PROGRAMS = 5_000
VARIATIONS = 10_000
REACHED_OBJECTS = 1_000_000
# Programs tried in one reduction.
SHRINK_STEPS = 600
# The same for a file, where each takes a process; and for one with a model of over this many
# elements or with an installed package, where each can take minutes.
FILE_SHRINK_STEPS = 40
MODEL_SHRINK_STEPS = 6
MODEL_ELEMENTS = 10_000
# Findings in a user's own code that are narrowed, diagnosed and have their repros run, by default.
EXPLAINED_FINDINGS = 10
# Submodules, and contexts, that are tried in narrowing one finding.
NARROWED_MODULES = 30
NARROWED_CONTEXTS = 10
# Runs of saved calls that one `watch` spends on narrowing, by default.
NARROWING_RUNS = 100
# In a program that is watched: the most calls between two checks; the things of one class or
# function at one line that are counted apart; and the runs of one graph that one call has checked.
WATCH_INTERVAL = 500
WATCHED_PER_PLACE = 256
WATCHED_GRAPH_RUNS = 32
# The items of a container that is copied for eager; the time for one eager run; and the mismatches
# with one symptom that are kept of a call.
COPIED_ITEMS = 10_000
REFERENCE_SECONDS = 300.0
MISMATCHES_PER_SYMPTOM = 200
# The calls that differed which one process saves, since each is as large as the model.
SAVED_CALLS = 8
# Groups of settings tried for one finding.
SWEEP_STEPS = 40

# An eager run that is kept for a case's other runners; and all of those, compressed.
SHARED_RUN_BYTES = MIB
SHARED_RUNS_BYTES = 96 * MIB

OUTPUT_BYTES = 256 * MIB
KEPT_OUTPUT_BYTES = 16 * KIB
MESSAGE_CHARACTERS = 2000
# Of one side: its warnings, graphs and errors, each; a graph's length; and a traceback's.
REMARKS = 20
GRAPH_LINES = 30
TRACEBACK_FRAMES = 30

DEFAULT_MEMORY_GIB = 8.0
# What is set aside on a GPU for each process's CUDA context, which no share of torch's counts.
CUDA_CONTEXT_BYTES = 768 * MIB
# For each job: enough for a runner and its base compilers.
IDLE_WORKERS = 4
DEFAULT_TIMEOUT_SECONDS = 300.0
# For a case from a file or from `check`. Thunder takes a minute for each mode of a small GPT-2.
MODEL_TIMEOUT_SECONDS = 1800.0
# A self-test includes Inductor's first C++ build, which a short --timeout must not cut off.
STARTUP_SECONDS = 600.0
# For eager to grow one program of `--fuzz`.
GROWING_SECONDS = 120.0
REPRO_SECONDS = 120.0
# Inputs and state, above which fewer runs are made to measure rounding.
SAMPLED_ELEMENTS = 10_000_000
# Repeats of a call, by which two sides' random results are compared.
SAMPLED_CALLS = 48
# Inputs and state, up to which TorchScript runs with its CPU fuser.
FUSED_ELEMENTS = 10_000
# TorchScript profiles one call and optimises on the next, and then does the same for backward.
WARM_UP_CALLS = 4
