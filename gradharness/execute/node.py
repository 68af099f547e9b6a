"""What a Ray actor runs: a local pool of one job, on a copy of the controller's files."""

import os
import shutil
import socket
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradharness.core.errors import InputError
from gradharness.core.request import Resources
from gradharness.core.result import Outcome, Target
from gradharness.core.task import Task
from gradharness.execute.local import LocalPool
from gradharness.execute.mirror import Files, Mirror
from gradharness.execute.pool import Described, Readiness

Environments = Mapping[str, Described]


class Node:
    """Each request names the run's environments, so that a node can join at any time."""

    def __init__(self, resources: Resources, folder: str, backends: Files) -> None:
        self._resources = replace(resources, jobs=1)
        self._folder = folder
        self._mirror = Mirror(tempfile.mkdtemp(prefix="gradharness-"))
        self._mirror.write(backends)
        os.makedirs(self._mirror.path(folder), exist_ok=True)
        os.chdir(self._mirror.path(folder))
        self._pool = LocalPool(self._resources)

    def ready(self) -> None:
        """Answers once Ray has found the actor a place."""

    def describe(self, pythons: Sequence[str], expected: Environments) -> dict[str, Described]:
        for argument in pythons[len(self._pool.environments) :]:
            self._pool.add_environment(argument)
        for want, got in zip(expected.values(), self._pool.environments.values(), strict=False):
            if got.versions["torch"] != want.versions["torch"]:
                raise InputError(
                    f"{want.label} has torch {want.versions['torch']} on one node and "
                    f"{got.versions['torch']} on {socket.gethostname()}; they must be the same"
                )
        return self._pool.environments

    def readiness(
        self, pythons: Sequence[str], expected: Environments, target: Target
    ) -> Readiness:
        self.describe(pythons, expected)
        return self._pool.readiness(target)

    def attempt(
        self,
        pythons: Sequence[str],
        expected: Environments,
        task: Task,
        files: Files,
        target: Target,
        fresh: bool,
    ) -> Outcome:
        if problem := self.readiness(pythons, expected, target).problem:
            raise InputError(
                f"{target.runner} works on one node, but not on {socket.gethostname()}: {problem}"
            )
        self._mirror.write(files)
        here = self._mirror.moved(task, self._folder)
        return self._mirror.as_at_home(self._pool.attempt(here, target, fresh, self._resources))

    def close(self) -> None:
        self._pool.close()
        shutil.rmtree(self._mirror.root, ignore_errors=True)
