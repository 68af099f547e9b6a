"""A night's runs, and the earlier results that they are set against."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gradharness import gate
from gradharness.core.result import Result
from gradharness.store.baseline import Baseline, Differed
from gradharness.store.run import Run

# The labels of the newest release, and of the build that is held to it.
RELEASE, NIGHTLY = "torch-newest", "torch-nightly"


class Build(NamedTuple):
    env: str
    torch: str
    # Nothing if an earlier release of gradharness ran it.
    commit: str
    # When it ran, in words.
    seen: str


class Earlier(NamedTuple):
    """The result that one of tonight's is held to."""

    build: Build
    was_compared: bool
    differed: tuple[Differed, ...]
    # For each of tonight's mismatches, how it is worse; or nothing.
    worse: tuple[str, ...]


@dataclass(frozen=True)
class Night:
    gate: Run | None
    hunt: Run | None
    baseline: Baseline
    # What the last night kept, which on a first night is empty.
    last: Baseline

    def last_night(self, result: Result) -> Earlier | None:
        return self._earlier(self.last, "last night", result, spread=False)

    def accepted(self, result: Result) -> Earlier | None:
        return self._earlier(self.baseline, "in the baseline", result, spread=True)

    def builds(self) -> Iterator[Build]:
        runs = filter(None, (self.gate, self.hunt))
        yield from dict.fromkeys(build_of(run, env) for run in runs for env in run.versions)

    def _earlier(self, source: Baseline, seen: str, result: Result, spread: bool) -> Earlier | None:
        assert self.gate is not None
        case, torch = (
            self.gate.cases[result.case],
            self.gate.targets[result.target].versions["torch"],
        )
        if (judged := gate.judge(source, case, result, torch, spread)) is None:
            return None
        env, key = judged.held_to.env, (case.lasting_id, judged.held_to)
        build = Build(env, source.torch.get(env, ""), source.commits.get(env, ""), seen)
        return Earlier(build, key in source.coverage, source.results[key], judged.worse)


def build_of(run: Run, env: str) -> Build:
    versions = run.versions[env]
    return Build(env, versions["torch"], versions.get("commit", ""), "tonight")
