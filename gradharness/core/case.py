"""A case is the text of a Python file that defines `fn`. Its kind says where it came from."""

import hashlib
import itertools
import linecache
import os
import re
import sys
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from gradharness.core.result import END_OF_HISTORY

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


class Case:
    """What the kinds below have in common. `KINDS` lists them all."""

    kind: ClassVar[str]
    id: str
    source: str
    # The file that held the source, beside which its imports are looked for. It may be empty.
    path: str

    @cached_property
    def digest(self) -> str:
        """Equal for cases that must behave alike, whatever their ids.

        Journals hold it, and the suites sample by it, so it must not change for a stored case.
        """
        text = "\0".join([self.source, self.path, self._beyond_the_source()])
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]

    def _beyond_the_source(self) -> str:
        return ""

    @property
    def lasting_id(self) -> str:
        """The name by which a baseline knows it."""
        return self.id

    @cached_property
    def imports(self) -> set[str]:
        """Every name in an import statement. Found by text, so a broken file has some too."""
        return {
            name for names in _IMPORTS.findall(self.source) for name in re.findall(r"\w+", names)
        }

    @property
    def is_written(self) -> bool:
        """True for a hand-written case. An eager error in one is reported to its author."""
        return False

    @property
    def comes_from_user(self) -> bool:
        """True for the user's own code, and for a variation of it."""
        return False

    @property
    def is_users(self) -> bool:
        """True for the user's own code as they wrote it."""
        return self.is_written and self.comes_from_user

    @property
    def shares_process(self) -> bool:
        """Whether a worker can run it and then go on to another case."""
        return False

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


@dataclass(frozen=True)
class GeneratedCase(Case):
    """A program of the grammar."""

    kind: ClassVar[str] = "generated"
    id: str
    source: str
    # Its tree, as `grammar.tree.encode` writes it.
    program: str
    path = ""

    @property
    def shares_process(self) -> bool:
        # It imports only torch and registers nothing, unless it uses Triton.
        return "triton" not in self.imports


@dataclass(frozen=True)
class SourceCase(Case):
    """What the kinds that are not generated have in common. They have text, and no tree."""

    id: str
    source: str
    path: str = ""
    _: KW_ONLY
    # A digest of the user's code that the source only refers to, and the trigger words in that.
    dependencies: str = ""
    words: tuple[str, ...] = ()
    # The named history that was printed into it, and whether only `all` asked for that.
    history: str = ""
    optional: bool = False

    def _beyond_the_source(self) -> str:
        return self.dependencies

    @property
    def is_written(self) -> bool:
        return True

    @property
    def comes_from_user(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class FileCase(SourceCase):
    """A case file: the user's, or one of those in `cases/`."""

    kind: ClassVar[str] = "file"
    is_curated: bool = False
    # Why the file could not be read, in which case there is no source.
    defect: str = ""

    def _beyond_the_source(self) -> str:
        return self.defect + self.dependencies

    @property
    def comes_from_user(self) -> bool:
        return not self.is_curated


@dataclass(frozen=True, kw_only=True)
class VariedCase(FileCase):
    """A case file with one edit, as `--vary` makes it."""

    kind: ClassVar[str] = "variation"
    # The id of the file's own case.
    file: str
    # The slice of the source that was edited, and what the file has there. Gone once it is reduced.
    edit: tuple[int, int, str] | None = None

    @property
    def is_written(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class LiveCase(SourceCase):
    """The objects that `check` was given. The source reads them from a pickle beside `path`."""

    kind: ClassVar[str] = "live"
    # What of the original it lacks. With no source that is everything, and this says why.
    omitted: tuple[str, ...] = ()

    def _beyond_the_source(self) -> str:
        return "\0".join(["", *self.omitted]) + self.dependencies


@dataclass(frozen=True, kw_only=True)
class WatchedCase(LiveCase):
    """Something that a watched program compiled. It has a source only if a call of it was saved."""

    kind: ClassVar[str] = "watched"
    # Its file and what was compiled there, which an edit of that file leaves as it is. A recording
    # in a journal of format 3 may have none: it was checked by replay, and not in its program.
    name: str = ""

    @property
    def lasting_id(self) -> str:
        return self.name or self.id


KINDS: dict[str, type[Case]] = {
    each.kind: each for each in (GeneratedCase, FileCase, VariedCase, LiveCase, WatchedCase)
}
