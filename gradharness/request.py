"""What `gradharness run` was asked to do."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    paths: tuple[Path, ...]
    suite: str | None
    fuzz: int | None
    seed: int
    # As named on the command line, so empty for the defaults.
    runners: tuple[str, ...]
    devices: tuple[str, ...]
    pythons: tuple[str, ...]
    jobs: int
    timeout: float
    memory: float
    baseline: Path | None
    known: tuple[Path, ...]
    out: Path
