"""What `gradharness run`, `check` or the pytest plugin was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from gradharness.core import limits
from gradharness.core.case import GeneratedCase
from gradharness.core.task import Grow, RunScript, Task

# The steps that explain a finding. None of them changes an id or a verdict on a result.
SKIPPABLE = NARROWING, DIAGNOSIS, REPROS = ("narrowing", "diagnosis", "repros")


@dataclass(frozen=True)
class Resources:
    jobs: int
    # None for the default, which depends on the case.
    timeout: float | None = None
    memory: float = limits.DEFAULT_MEMORY_GIB

    def seconds_for(self, task: Task) -> float:
        if isinstance(task, Grow):
            return limits.GROWING_SECONDS
        if isinstance(task, RunScript):
            # A repro imports torch and runs both sides, before the wait that shows a hang.
            return (self.timeout or limits.MODEL_TIMEOUT_SECONDS) + limits.REPRO_SECONDS
        if isinstance(task.case, GeneratedCase):
            return self.timeout or limits.DEFAULT_TIMEOUT_SECONDS
        return self.timeout or limits.MODEL_TIMEOUT_SECONDS


@dataclass(frozen=True)
class Request:
    paths: tuple[Path, ...] = ()
    suite: str | None = None
    fuzz: int | None = None
    seed: int = 0
    # As named on the command line, so empty for the defaults.
    runners: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    # 0 for one on each core that the engine has.
    jobs: int = 0
    timeout: float | None = None
    memory: float = limits.DEFAULT_MEMORY_GIB
    baseline: Path | None = None
    known: tuple[Path, ...] = ()
    out: Path = Path()
    # Which shard, counted from 1, and of how many.
    shard: tuple[int, int] = (1, 1)
    engine: str = "local"
    resume: bool = False
    accept_spread: bool = False
    histories: tuple[str, ...] = ()
    vary: int | None = None
    minutes: float | None = None
    # Those of `SKIPPABLE` to leave out; and how many findings in the user's code get the rest.
    skip: tuple[str, ...] = ()
    explain: int = limits.EXPLAINED_FINDINGS
    # For `watch`: the script, or `-m` and the module; and the status that it exited with. Never
    # its arguments, since a request is written to the run's folder.
    watched: tuple[str, ...] = ()
    watched_status: int = 0
    narrow: int = limits.NARROWING_RUNS
    keep_data: bool = False

    @property
    def suite_name(self) -> str | None:
        """With nothing to run named, it is the smoke suite."""
        return self.suite or (None if self.paths or self.fuzz else "smoke")

    @property
    def drawn(self) -> int:
        """How many programs the fuzzer is to draw, over all shards."""
        return self.fuzz or (limits.DEEP_PROGRAMS if self.suite == "deep" else 0)

    @property
    def resources(self) -> Resources:
        return Resources(self.jobs, self.timeout, self.memory)
