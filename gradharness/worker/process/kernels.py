"""Builds the C++ kernels of many generated cases in one file.

Nearly all of the second that Inductor takes to build a kernel goes to reading headers and linking.
So a kernel is only written out when it is compiled. When it is first called, the worker waits, and
the controller later has one worker build the kernels of all that wait (`execute/cores.py`).

The compiler, flags and header are torch's own. All of this is private, in 2.6 and later. Whatever
does not fit, fails to build or throws is left to torch's own build.
"""

import contextlib
import ctypes
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from gradharness.worker.process.channel import Channel

_KERNEL = re.compile(r'\s*(#include [^\n]*)\s+extern "C"(?!.*#(?:include|define))(.*)', re.DOTALL)
_SCALARS = {"int64_t": ctypes.c_int64, "float": ctypes.c_float}
# An exception must not unwind into ctypes. `#line` makes the compiler's errors name the kernel.
_ENTRY = """\
{include}
#line 1 "{name}"
namespace of_{name} {{ static {body} }}
extern "C" int {name}({parameters}) {{
    try {{ of_{name}::kernel({arguments}); }} catch (...) {{ return 1; }}
    return 0;
}}
"""


class NeedsOwnBuild(Exception):
    """The case must be run again with torch's own build, which may then raise its own error."""


@contextlib.contextmanager
def batched(channel: Channel) -> Iterator[None]:
    """Raises `NeedsOwnBuild` as it ends, since a case records what its calls raise."""
    compiler = getattr(sys.modules.get("torch._inductor.async_compile"), "AsyncCompile", None)
    own = getattr(compiler, "cpp_pybinding", None)
    if not own or list(inspect.signature(own).parameters)[1:] != ["argtypes", "source_code"]:
        yield
        return
    kernels = _Kernels(channel)

    def cpp_pybinding(self: object, argtypes: Sequence[str], source_code: str) -> Any:
        return kernels.add(argtypes, source_code) or own(self, argtypes, source_code)

    with mock.patch.object(compiler, "cpp_pybinding", cpp_pybinding):
        yield
    if kernels.has_failed:
        raise NeedsOwnBuild


class _Kernels:
    """Those of one case."""

    def __init__(self, channel: Channel) -> None:
        self.has_failed = False
        self._channel = channel
        self._sources: list[Path] = []

    def add(self, argtypes: Sequence[str], code: str) -> Callable[..., None] | None:
        bare = (each.replace("const ", "") for each in argtypes)
        types = [ctypes.c_void_p if each.endswith("*") else _SCALARS.get(each) for each in bare]
        if not (found := _KERNEL.fullmatch(code)) or None in types or not (folder := _folder()):
            return None
        name = "kernel_" + hashlib.sha256(repr((argtypes, code)).encode()).hexdigest()[:24]
        self._sources.append(source := folder / f"{name}.cpp")
        if not source.exists():
            text = _ENTRY.format(
                include=found[1],
                name=name,
                body=found[2],
                parameters=", ".join(f"{each} a{at}" for at, each in enumerate(argtypes)),
                arguments=", ".join(f"a{at}" for at in range(len(argtypes))),
            )
            (partial := source.with_suffix(f".{os.getpid()}")).write_text(text)
            partial.replace(source)
        function = functools.cache(lambda: self._load(source))

        def kernel(*args: Any) -> None:
            try:
                values = [a.data_ptr() if hasattr(a, "data_ptr") else a for a in args]
                if function()(*(t(v) for t, v in zip(types, values, strict=True))):  # type: ignore[misc]
                    raise NeedsOwnBuild
            except Exception:
                self.has_failed = True
                raise

        return kernel

    def _load(self, source: Path) -> Any:
        if not (self.has_failed or _library(source).exists()):
            self._channel.send(unbuilt=[s for s in self._sources if not _library(s).exists()])
            while (order := self._channel.receive()) and (batch := order[0]["build"]):
                build(list(map(Path, batch)))
                self._channel.send()
        return getattr(ctypes.CDLL(str(_library(source))), source.stem)


def build(sources: list[Path]) -> None:
    """Gives each a link to the library that holds it, unless it does not compile."""
    while sources := [source for source in sources if not _library(source).exists()]:
        try:
            built = _cache().load("".join(source.read_text() for source in sources))._name
        except Exception as error:  # noqa: BLE001 - torch's own build will raise it again
            broken = set(re.findall(r"(kernel_\w+):\d+:\d+: +(?:error|required from)", str(error)))
            sound = [source for source in sources if source.stem not in broken]
            sources = sound if sound != sources else []
            continue
        for library in map(_library, sources):
            (partial := library.with_suffix(f".{os.getpid()}")).symlink_to(built)
            partial.replace(library)


def _library(source: Path) -> Path:
    return source.with_suffix(".so")


@functools.cache
def _cache() -> Any:
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    class WithoutBindings(CppPythonBindingsCodeCache):
        cache = {}  # noqa: RUF012 - each of torch's subclasses has its own

        @classmethod
        def _load_library_inner(cls, path: str, key: str) -> Any:
            return ctypes.CDLL(path)

    return WithoutBindings


@functools.cache
def _folder() -> Path | None:
    """In Inductor's cache. It is named as an empty file's library is, and so by torch's flags."""
    try:
        folder = Path(_cache().load("// batched kernels")._name).with_suffix(".kernels")
    except Exception:  # noqa: BLE001 - this torch builds in some other way
        return None
    folder.mkdir(exist_ok=True)
    return folder
