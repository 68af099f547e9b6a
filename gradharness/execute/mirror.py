"""The files that a case needs on a machine that cannot see the controller's."""

import ast
import functools
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from gradharness.collect import imports
from gradharness.core import limits, runner_names
from gradharness.core.case import SourceCase
from gradharness.core.errors import InputError
from gradharness.core.result import Outcome, fields_of
from gradharness.core.task import Grow, RunScript, Task
from gradharness.core.text import literal

# Contents, by absolute path on the controller.
Files = dict[str, bytes]

_JOINED_NAMES = 4


@functools.lru_cache(maxsize=16)
def files_of(task: Task) -> Files:
    """Its neighbours, and the data files that it or they name by a relative path in a string."""
    if isinstance(task, Grow):
        return {}
    case = task if isinstance(task, RunScript) else task.case
    if not case.path:
        return {}
    modules = imports.beside(case.path, case.source)
    strings = {
        node.value
        for source in (case.source, *(file.read_bytes() for file in modules))
        for node in ast.walk(imports.parse(source))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    bases = {Path.cwd(), Path(case.path).parent, *(file.parent for file in modules)}
    data = _named(bases, [name for name in strings if not os.path.isabs(name)])
    own = {case.path: case.source.encode(errors="backslashreplace")}
    return ({} if isinstance(task, RunScript) else own) | _read(case.path, [*modules, *data])


def _named(bases: set[Path], names: list[str]) -> Iterator[Path]:
    """The files that the names lead to, alone or joined as in `here / "data" / "weights.pt"`."""
    for _ in range(_JOINED_NAMES):
        found = {Path(os.path.normpath(base / name)) for base in bases for name in names}
        # Not Path's methods, which raise on a string that cannot be a path, as most cannot.
        yield from filter(os.path.isfile, found)
        bases = set(filter(os.path.isdir, found)) - bases


def backend_files(runners: Iterable[str]) -> Files:
    """The modules in the working directory that `compile:package.module:function` names."""
    return _read("a backend", imports.neighbours(Path.cwd(), runner_names.packages(runners))[0])


@dataclass(frozen=True)
class Mirror:
    """A folder that stands for the root of the controller's file system."""

    root: str

    def path(self, original: str) -> str:
        return self.root + original

    def moved(self, task: Task, folder: str) -> Task:
        if isinstance(task, RunScript):
            # It spells out where its case and the run's folder lie, so its text moves too.
            source = task.source
            for path in {task.path, os.path.dirname(task.path), folder} - {""}:
                source = source.replace(literal(path), literal(self.path(path)))
            return replace(task, source=source)
        if not isinstance(task, Grow) and isinstance(task.case, SourceCase) and task.case.path:
            return replace(task, case=replace(task.case, path=self.path(task.case.path)))
        return task

    def write(self, files: Files) -> None:
        for original, contents in files.items():
            if not (path := Path(self.path(original))).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)

    def as_at_home(self, outcome: Outcome) -> Outcome:
        """With the controller's paths in its messages."""
        text = json.dumps(outcome, default=fields_of).replace(json.dumps(self.root)[1:-1], "")
        return msgspec.convert(json.loads(text), Outcome)


def _read(owner: str, paths: Iterable[Path]) -> Files:
    distinct = {os.path.abspath(path) for path in paths}
    if sum(map(os.path.getsize, distinct)) > limits.NEIGHBOUR_BYTES:
        raise InputError(
            f"the files of {owner} pass the limit of {limits.NEIGHBOUR_BYTES // limits.MIB} MiB "
            "for --engine ray. Put large ones on each node, and name them by absolute path."
        )
    return {path: Path(path).read_bytes() for path in sorted(distinct)}
