"""Keeps dynamo from compiling our code on the program's threads."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def without_dynamo(function: Function) -> Function:
    """As `torch.compiler.disable`, but lighter, and it leaves no mark that torch would act on."""
    # Private, in 2.6 and later.
    from torch._C._dynamo.eval_frame import set_eval_frame

    @functools.wraps(function)
    def unseen(*args: Any, **kwargs: Any) -> Any:
        callback = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(callback)

    return cast(Function, skipped(unseen))


def skipped(function: Function) -> Function:
    """Dynamo leaves its own frame alone, but not those that it calls."""
    from torch._dynamo.eval_frame import skip_code

    skip_code(function.__code__)
    return function
