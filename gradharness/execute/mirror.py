"""The files that a case needs on a machine that cannot see the controller's."""

from __future__ import annotations

import ast
import contextlib
import functools
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gradharness import imports, limits, runner_names
from gradharness.case import Case
from gradharness.errors import InputError
from gradharness.result import Outcome, fields_of

# Contents, by absolute path on the controller.
Files = dict[str, bytes]


@functools.lru_cache(maxsize=16)
def case_files(case: Case) -> Files:
    """Its neighbours, and the data files that it or they name by a relative path in a string."""
    if not case.path:
        return {}
    folder, tree = Path(case.path).parent, imports.parse(case.source)
    modules, _ = imports.neighbours(folder, imports.packages(tree))
    trees = [tree, *(imports.parse(file.read_bytes()) for file in modules)]
    names = {
        node.value
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    data = []
    for path in (
        base / name for name in names if not os.path.isabs(name) for base in (folder, Path.cwd())
    ):
        with contextlib.suppress(OSError, ValueError):  # most strings are no path
            data += [path] * path.is_file()
    return {case.path: case.source.encode(errors="backslashreplace")} | _read(
        case.id, [*modules, *data]
    )


def backend_files(runners: Iterable[str]) -> Files:
    """The modules in the working directory that `compile:package.module:function` names."""
    backends = (runner_names.backend(name) for name in runners)
    packages = {name.partition(":")[0].partition(".")[0] for name in backends if ":" in name}
    return _read("a backend", imports.neighbours(Path.cwd(), filter(str.isidentifier, packages))[0])


@dataclass(frozen=True)
class Mirror:
    """A folder that stands for the root of the controller's file system."""

    root: str

    def path(self, original: str) -> str:
        return self.root + original

    def write(self, files: Files) -> None:
        for original, contents in files.items():
            if not (path := Path(self.path(original))).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)

    def as_at_home(self, outcome: Outcome) -> Outcome:
        """With the controller's paths in its messages."""
        text = json.dumps(outcome, default=fields_of).replace(json.dumps(self.root)[1:-1], "")
        return Outcome.from_json(json.loads(text))


def _read(owner: str, paths: Iterable[Path]) -> Files:
    distinct = {os.path.abspath(path) for path in paths}
    if sum(map(os.path.getsize, distinct)) > limits.NEIGHBOUR_BYTES:
        raise InputError(
            f"the files of {owner} pass the limit of {limits.NEIGHBOUR_BYTES // limits.MIB} MiB "
            "for --engine ray. Put large ones on each node, and name them by absolute path."
        )
    return {path: Path(path).read_bytes() for path in sorted(distinct)}
