"""A case: the text of a Python file, and where it came from."""

import hashlib
import itertools
import linecache
import os
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

from gradharness.core.result import END_OF_HISTORY, Word

AMBIENT_MODES = ("grad", "no_grad", "inference")
# What a file may add to an entry of CALLS.
AUTOCAST = "+autocast"
# The name under which a named history is printed into a file, which may use `history` itself.
NAMED_HISTORY = "__history__"
DEFAULT_CALLS: tuple[str, ...] = ("grad", "no_grad", "inference", "grad")

_IMPORTS = re.compile(r"^[ \t]*(?:from|import)[ \t]+([\w., ]+)", re.MULTILINE)

# Dynamo and TorchScript remember modules and classes by name, so no name is used twice.
_serial = itertools.count()


def grad_mode(ambient: str) -> str:
    """The one of `AMBIENT_MODES` that it has."""
    return "grad" if ambient == END_OF_HISTORY else ambient.removesuffix(AUTOCAST)


def curated_folder() -> Path:
    """`cases/` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "cases" if (package / "cases").is_dir() else package.parent / "cases"


class Origin(Word):
    GENERATED = "generated"
    CURATED = "curated"
    USER = "user"
    # No case but a script, which the engine runs as it stands.
    REPRO = "repro"
    # A case that is run only eagerly, to list the parts of it that run.
    SURVEY = "survey"


@dataclass(frozen=True)
class Case:
    id: str
    source: str
    origin: Origin
    # The file that held the source, beside which its imports are looked for.
    path: str = ""
    # A generated case's tree, as `grammar.tree.encode` writes it.
    program: str = ""
    # Why the file could not be read, in which case there is no source.
    defect: str = ""
    # Of the user's code that the source only refers to, which is its neighbours or live functions:
    # a digest, and the trigger words in it.
    dependencies: str = ""
    words: tuple[str, ...] = ()
    # The named history that was printed into a file, and whether only `all` asked for it.
    history: str = ""
    optional: bool = False
    # How it was made from a file, as `collect.variations` writes that.
    variation: str = ""
    # Whether `watch` recorded it, so that it is no slip of the user's if it cannot be loaded.
    watched: bool = False
    # For `watch`, its file and what was compiled there, which an edit of the file leaves as it is.
    name: str = ""
    # What of the original it lacks. With no source that is everything, and this says why.
    omitted: tuple[str, ...] = ()
    # A step in narrowing a finding that has repeated already, so a failure is not run again.
    trial: bool = False
    # The compiler's settings to turn off, in the search for one that a fault goes away with.
    turned_off: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        """Equal for cases that must behave alike, whatever their ids."""
        parts = [self.source, self.path, self.defect, *self.turned_off, *self.omitted]
        text = "\0".join(parts) + self.dependencies
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]

    @property
    def lasting_id(self) -> str:
        """By which a baseline knows it."""
        return self.name or self.id

    @cached_property
    def imports(self) -> set[str]:
        """Every name in an import statement. Found by text, so a broken file has some too."""
        return {
            name for names in _IMPORTS.findall(self.source) for name in re.findall(r"\w+", names)
        }

    @property
    def is_written(self) -> bool:
        """By a person, so that an error in eager is a slip to tell them of."""
        return self.origin is not Origin.GENERATED and not self.variation

    @property
    def is_users(self) -> bool:
        """The user's own code as they wrote it, and so no variation of that."""
        return self.origin is Origin.USER and not self.variation

    @property
    def shares_process(self) -> bool:
        """Generated cases import only torch and register nothing, unless they use Triton."""
        return self.origin is Origin.GENERATED and "triton" not in self.imports

    def load(self) -> ModuleType:
        """Runs the file in this process, as a new module.

        That has `fn`, and either `make_inputs` and `CALLS`, or `history`.
        """
        self.execute(module := self.new_module())
        return module

    def new_module(self) -> ModuleType:
        module = ModuleType(name := f"gradharness_case_{next(_serial)}")
        module.__file__ = self.path or f"/gradharness/{name}.py"
        return module

    def execute(self, module: ModuleType) -> None:
        source, file = self.source, str(module.__file__)
        # TorchScript and tracebacks read source through linecache. With no modification time the
        # entry never goes stale, so they see the text that ran even if the file has changed.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        sys.modules[module.__name__] = module
        if self.path:
            sys.path.insert(0, os.path.dirname(self.path))
        # Without dont_inherit, the case would get this file's postponed annotations.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
