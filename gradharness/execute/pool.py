"""What the engine needs of the machines that it runs cases on."""

from dataclasses import dataclass, field
from typing import Protocol

from gradharness.core.request import Resources
from gradharness.core.result import Outcome, Target
from gradharness.core.task import Task
from gradharness.execute.cores import Cores


@dataclass(frozen=True)
class Described:
    """An environment: one Python with one torch."""

    label: str
    executable: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Readiness:
    """What a runner's self-test showed on one device."""

    problem: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    shims: list[str] = field(default_factory=list)
    # Those of the compiler's settings that are on, and that could be behind a fault.
    settings: list[str] = field(default_factory=list)


class Pool(Protocol):
    """Every method but the first may be called from many threads at once."""

    environments: dict[str, Described]
    cores: Cores

    def add_environment(self, argument: str) -> None:
        """Starts the Python that `[LABEL=]EXE` names, or with nothing the one that is running."""

    def readiness(self, target: Target) -> Readiness: ...

    def attempt(self, task: Task, target: Target, fresh: bool, resources: Resources) -> Outcome:
        """Runs the task once. With `fresh`, in a process that has run no other."""

    def stop(self) -> None:
        """Makes every attempt that is under way raise `Stopped`."""

    def close(self) -> None:
        """Ends every worker."""
