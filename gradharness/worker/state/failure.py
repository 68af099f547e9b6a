"""An exception, as plain values that are the same from run to run."""

import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from gradharness.core import limits
from gradharness.core.result import AUTOGRAD_CHECK

# These follow from a tensor being tracked or made wrongly, so triage looks for that cause.
_AUTOGRAD_CHECKS = re.compile(
    "leaf Variable that requires grad|A view was created in|modified by an inplace operation"
    "|Inference tensors cannot be saved|Inplace update to inference tensor"
    "|cannot register a hook on a tensor|can't retain_grad on Tensor"
)
# From inside a backend, this is the compiler's own differentiation failing.
_UNTRACKED = "does not require grad"
# A trace quotes the whole Python stack that it was made under, before it says what went wrong.
_TRACED_FRAME = re.compile(r"^\S.*\.py\(\d+\): [\w<>]+\n", re.MULTILINE)
_OWN_MODULES = {f"{__package__}.{name}" for name in ("restore", "snapshot", "walk", "watched")}
# Not by its type: a kernel that asks for too many registers raises OutOfMemoryError too.
FULL_GPU = re.compile(
    r"CUDA (error: )?out of memory|\[CUDA\]: out of memory|CUDA driver error: out of memory"
    r"|CU(BLAS|DNN|SOLVER|SPARSE|FFT)_\w*ALLOC(ATION)?_FAILED"
)
_NO_MEMORY = re.compile(rf"{FULL_GPU.pattern}|out of memory|can't allocate memory|bad_alloc")
_VARYING = re.compile(r"(?<=0x)[0-9a-f]{6,}|(?<=gradharness_case_)\d+")


@dataclass(frozen=True)
class Failure:
    stage: str  # "build", "call" or "backward"
    type: str
    message: str
    refused: bool = False
    # Whether a `raise` in the user's own code made it.
    deliberate: bool = False
    # Whether it is known to have left the process as it was.
    harmless: bool = False
    # As a `Mismatch` has it.
    origin: str = ""


def chain(error: BaseException, handled: bool = False) -> Iterator[BaseException]:
    """The error and then what it wraps, since dynamo wraps whatever a backend raises.

    With `handled`, also the errors in whose `except` blocks those were raised.
    """
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        wrapped = getattr(link, "inner_exception", None) or link.__cause__
        link = wrapped or (link.__context__ if handled else None)


def is_from_triton_interpreter(error: BaseException) -> bool:
    """It stands in for a GPU only on real tensors, so a failed trace is no compiler's fault."""
    return any(
        frame.f_globals.get("__name__") == "triton.runtime.interpreter"
        for link in chain(error)
        for frame, _ in traceback.walk_tb(link.__traceback__)
    )


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(link, MemoryError) or _NO_MEMORY.search(text_of(link)) for link in chain(error)
    )


def is_ours(error: BaseException) -> bool:
    """Whether the code that copies and restores state raised it, and so gradharness did."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__") in _OWN_MODULES


def is_deliberate(error: BaseException) -> bool:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    file = frame.f_code.co_filename
    is_users = "-packages" not in file and not file.startswith(sysconfig.get_path("stdlib"))
    return is_users and bool(re.search(r"(^|[:;])\s*raise\b", linecache.getline(file, line)))


def text_of(error: BaseException) -> str:
    """Even of one whose `__str__` raises."""
    try:
        return f"{type(error).__name__}: {str(error).strip()}"
    except Exception:  # noqa: BLE001 - it is the case's or a compiler's code
        return f"{type(error).__name__}: its text cannot be made"


def classify(error: BaseException) -> str:
    """The type of the innermost error, unless it is one of autograd's own checks."""
    *_, cause = chain(error)
    checked = _AUTOGRAD_CHECKS.search(text_of(cause)) or (
        cause is error and _UNTRACKED in text_of(cause)
    )
    return AUTOGRAD_CHECK if checked else type(cause).__name__


def steady(text: str) -> str:
    """Without the addresses and serial numbers that vary from run to run."""
    return _VARYING.sub("_", text)


def describe(error: BaseException) -> str:
    text = _TRACED_FRAME.sub("", steady(text_of(error)))
    if len(text) > limits.MESSAGE_CHARACTERS:
        return text[: limits.MESSAGE_CHARACTERS] + " ..."
    return text
