"""Does the compiled function treat autograd state as eager does?"""

# Workers import this package in environments that hold only torch, so it loads nothing until asked.
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradharness.api import assert_agrees, check, load
    from gradharness.core.errors import InputError
    from gradharness.report.result import Report

__version__ = "0.1.0"
__all__ = ["InputError", "Report", "assert_agrees", "check", "load"]

_HOMES = {"InputError": "core.errors", "Report": "report.result"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
