"""Python imports this as it starts, in a watched program and in each process that it starts."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # The program may start another Python, in which gradharness cannot run.
    if os.environ.get("GRADHARNESS_WATCHED_PYTHON") == sys.prefix:
        package = os.path.join(os.path.dirname(os.path.dirname(here)), "__init__.py")
        _load(importlib.util.spec_from_file_location("gradharness", package))
        importlib.import_module("gradharness.watch.hooks").install()
    # The one that this file hides.
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))


_start()
