"""python -m benchmarks [NAME [ARGUMENT]...]. With no name, the quick ones."""

import importlib
import platform
import sys
from importlib.metadata import version

from gradharness.execute.local import cores

QUICK = ("throughput", "workers", "latency", "scaling")
NAMES = (
    *QUICK,
    "standard",
    "pretrained",
    "peer",
    "mutation",
    "alarms",
    "overhead",
    "lines",
    "regressions",
    "smoke",
    "sameness",
    "page",
    "recheck",
    "watch",
    "short",
    "clock",
    "hunt",
    "kernels",
)

if sys.argv[1:] and sys.argv[1] not in NAMES:
    sys.exit(f"no benchmark is called {sys.argv[1]!r}; they are {', '.join(NAMES)}")
print(f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}", end=", ")
print(f"torch {version('torch')}", flush=True)
for name in sys.argv[1:2] or QUICK:
    print(f"\n## {name}", flush=True)
    importlib.import_module(f"benchmarks.{name}").main(sys.argv[2:])
