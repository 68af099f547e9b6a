"""Known differences of formats 1 and 2, in which a workaround was tried by its wording."""

import ast
import contextlib
import re
from typing import Any

from gradharness.core.finding import Change


def change_in(workaround: str) -> Change | None:
    if found := re.match(r"Set (torch[\w.]+) = (.+?)\.(\s|$)", workaround):
        with contextlib.suppress(ValueError, SyntaxError):
            value: Any = ast.literal_eval(found[2])
            is_plain = isinstance(value, bool | int | float | str | None)
            return Change(setting=found[1], value=value) if is_plain else None
    for context, by in (("inference_mode", "no_grad"), ("no_grad", "inference_mode")):
        if workaround.startswith(f"Use {by} in place of {context}"):
            return Change(context=context, by=by)
    if workaround.startswith("Export with strict=True"):
        return Change(strict=True)
    return Change(detach=True) if "detach the results of the block" in workaround.lower() else None
