"""Notes what a side shows besides its results: warnings, graphs, and where errors were raised."""

import contextlib
import itertools
import linecache
import logging
import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

# Private, in 2.6 and later: nothing public counts what dynamo gave up on.
from torch._dynamo.utils import counters

from gradharness.core import limits, runner_names
from gradharness.core.result import Raised, Remarks
from gradharness.core.text import headline
from gradharness.worker.state import failure

# These are given for every program, or for a name in it, and say nothing of its results.
_NOTICES = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
_BLANKET = re.compile(
    r"(?i)deprecat|TensorFloat32|Not enough SMs|No CUDA runtime|is experimental|in beta"
)
# Reading a side's tensors can warn too, which no user would see.
_OWN_READING = ("gradharness.worker.state.", "gradharness.worker.observe.")
_WARNINGS = ("warnings", "_py_warnings")
_COMPILERS = re.compile(
    r"torch\.(_dynamo|_functorch|_inductor|_export|export|fx|jit|_subclasses|_higher_order_ops"
    r"|_decomp|_refs|_prims\w*|_meta_registrations)\b"
)
# They raise on behalf of their callers.
_RAISERS = ("torch._dynamo.exc", "thunder.core.baseutils")
# From here on, a message is about the program that met the fault.
# Addresses, and the paths of built files.
_OF_THIS_RUN = re.compile(r"\b0x[0-9a-f]+|(?<!\S)/\S+")
_QUOTED = re.compile(r"""[(\[{<"`=]|\B'""")
_TELLING_WORDS = 6

# A file, a line and a function.
_Where = tuple[str, int, str]


class Listener:
    def __init__(self) -> None:
        self.remarks = Remarks()

    def add(self, field: str, item: object) -> None:
        if item not in (items := getattr(self.remarks, field)) and len(items) < limits.REMARKS:
            longer: dict[str, Any] = {field: (*items, item)}
            self.remarks = replace(self.remarks, **longer)


_listener: Listener | None = None


def install() -> None:
    """The filters stay as a user has them, so that what is heard is what a user would see."""
    make_record = logging.getLogRecordFactory()

    # Not a handler, since torch's loggers do not pass their records on.
    def noting(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if _listener and record.levelno >= logging.WARNING:
            with contextlib.suppress(TypeError, ValueError):  # logging reports a bad format itself
                _warned(record.name, record.getMessage())
        return record

    # Either may be called inside a compiled function, where dynamo would trace it.
    logging.setLogRecordFactory(torch.compiler.disable(noting))
    warnings.showwarning = torch.compiler.disable(_show)


@contextlib.contextmanager
def listening() -> Iterator[Listener]:
    global _listener
    _listener = listener = Listener()
    breaks = _graph_breaks()
    try:
        yield listener
    finally:
        _listener = None
        listener.remarks = replace(listener.remarks, graph_breaks=_graph_breaks() - breaks)


def captured(graph: Any) -> None:
    """For a runner to call with an FX graph module as it gets one, before anything edits it."""
    if _listener and len(graph.graph.nodes) <= limits.GRAPH_LINES:
        printed(lambda: graph.print_readable(print_output=False))


def printed(graph: Callable[[], object]) -> None:
    """The same for a graph of any kind, which is asked for only if it will be kept."""
    if _listener is None:
        return
    try:
        lines = failure.steady(str(graph())).splitlines()
    except Exception:  # noqa: BLE001 - a printer's failure must not pass for the compiler's
        return
    lines = [line.rstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]
    if 0 < len(lines) <= limits.GRAPH_LINES:
        _listener.add("graphs", "\n".join(lines))


def raised(error: BaseException, message: str, runner: str) -> None:
    if _listener is None:
        return
    *_, cause = failure.chain(error)
    lines = [(*where, _source(file, where[1])) for _, file, where in _frames(cause)]
    stack = "".join(traceback.format_list(lines[-limits.TRACEBACK_FRAMES :]))
    text = f"Traceback (most recent call last):\n{stack}{failure.describe(cause)}"
    frame = _innermost(cause, runner)
    _listener.add("errors", Raised(message, "{}:{} in {}".format(*frame) if frame else "", text))


def origin(error: BaseException, runner: str) -> str:
    """Where in the compiler it was raised and its first words, or nothing if that was elsewhere.

    It is the same for every program that meets one fault, so it has no line number, and none of
    the names, sizes and paths that an error quotes. The words tell apart the errors that pass
    through one frame, as those of all operators do.
    """
    *_, cause = failure.chain(error)
    # `raise ... from None` hides what it wraps. Dynamo does that to every error of a fake op.
    # Newer versions first raise it anew as an `Observed` one, always in the same frame.
    is_wrapper = cause.__suppress_context__ or type(cause).__name__.startswith("Observed")
    hidden = cause.__context__ if is_wrapper else None
    if hidden and (inner := origin(hidden, runner)):
        return inner
    if (frame := _innermost(cause, runner)) is None:
        return ""
    text = _OF_THIS_RUN.sub("", failure.text_of(cause).partition(": ")[2].partition("\n")[0])
    words = re.findall(r"\b[A-Za-z]+\b", _QUOTED.split(text)[0]) or re.findall(r"[A-Za-z_]+", text)
    return f"{frame[0]} in {frame[2]}: {' '.join(words[:_TELLING_WORDS])}".rstrip(": ")


def _frames(error: BaseException) -> Iterator[tuple[str, str, _Where]]:
    """Each with its module and its whole file name. gradharness's own are left out."""
    for frame, number in traceback.walk_tb(error.__traceback__):
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if not module.startswith("gradharness."):
            yield module, code.co_filename, (_short(code.co_filename, module), number, code.co_name)


def _innermost(error: BaseException, runner: str) -> _Where | None:
    others = {"thunder", *runner_names.packages([runner])}
    found = [at for module, _, at in _frames(error) if _is_compiler(module, at[0], others)]
    return found[-1] if found else None


def _show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if _listener is None or issubclass(category, _NOTICES):
        return
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    callers = itertools.dropwhile(lambda name: name not in _WARNINGS, modules)
    if not next((name for name in callers if name not in _WARNINGS), "").startswith(_OWN_READING):
        _warned(category.__name__, str(message))


def _warned(source: str, message: str) -> None:
    if _listener and not _BLANKET.search(message):
        _listener.add("warnings", f"{source}: {headline(failure.steady(message))}")


def _graph_breaks() -> int:
    """Less those that the program asks for."""
    reasons = (*counters["graph_break"].items(), *counters["unimplemented"].items())
    return sum(n for why, n in reasons if "graph_break" not in str(why).partition("\n")[0])


def _is_compiler(module: str, file: str, others: set[str]) -> bool:
    package = module.partition(".")[0]
    # Generated code, and the frames that Thunder's interpreter makes up, are in no module's file.
    if module in _RAISERS or not (file.startswith(package) and file.endswith(".py")):
        return False
    return package in others or bool(_COMPILERS.match(module))


def _short(file: str, module: str) -> str:
    """From its package down, as that project's maintainers name it."""
    depth = module.count(".") + 1 + file.endswith("__init__.py")
    return failure.steady("/".join(file.split("/")[-depth:]))


def _source(file: str, number: int) -> str:
    return linecache.getline(file, number).strip()[: limits.MESSAGE_CHARACTERS]
