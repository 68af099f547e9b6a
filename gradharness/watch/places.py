"""The line of a program at which something is compiled, which is its case's name."""

import os
import site
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import NamedTuple

# The way from a program to a hook.
_ON_THE_WAY = ("torch", "torch.compiler", "torch._dynamo.eval_frame", "torch.nn.modules.module")
# They compile as a part of their own work, as eager does for torch.cond.
_COMPILERS = (
    *("torch._dynamo", "torch._inductor", "torch._functorch", "torch._export", "torch.export"),
    *("torch._higher_order_ops", "torch.nn.attention", "torch.onnx", "thunder.executors"),
    "gradharness.",
)


class SourcePlace(NamedTuple):
    file: str
    line: int
    # False where no line of the user's asked for it, as when a library compiles as it is imported.
    is_users: bool


def of_compile() -> SourcePlace | None:
    """None if it is a compiler that compiles."""
    frames = [
        (str(frame.f_globals.get("__name__")), frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(sys._getframe(2))
    ]
    frames = [f for f in frames if f[0] not in _ON_THE_WAY and f[0] != "gradharness.watch.hooks"]
    if not frames or frames[0][0].startswith(_COMPILERS):
        return None
    for _, file, line in frames:
        if file.startswith("<frozen"):
            break
        if not file.startswith(_installed()):
            return SourcePlace(_short(file), line, True)
    _, file, line = frames[0]
    return SourcePlace(_short(file), line, False)


def _installed() -> tuple[str, ...]:
    folders = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), *site.getsitepackages())
    return tuple(os.path.join(folder, "") for folder in (*folders, site.getusersitepackages()))


def _short(file: str) -> str:
    """As an import would find it."""
    path = Path(file).absolute()
    above = (Path(entry).absolute() for entry in ("", *sys.path))
    names = (path.relative_to(folder).as_posix() for folder in above if path.is_relative_to(folder))
    return min(names, key=len, default=path.name)
