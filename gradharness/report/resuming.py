"""The command that goes on with a run that was interrupted or ran out of time."""

import shlex
from dataclasses import fields

from gradharness.core.case import LiveCase
from gradharness.core.request import Request
from gradharness.store.run import Run

# The fields of a request whose option has another name.
_OPTIONS = {
    "runners": "runner",
    "devices": "device",
    "pythons": "python",
    "histories": "history",
}


def resume_command(run: Run) -> str:
    """Nothing for a run that is whole, and for a merge or a watched program, which cannot go on."""
    asked = run.header.arguments
    is_whole = run.review and not run.not_run and not run.damaged
    is_checked = any(isinstance(case, LiveCase) for case in run.cases.values())
    if is_whole or run.header.parts or asked.watched or is_checked:
        return ""
    words = ["gradharness", "run", "--resume"]
    for field in fields(Request):
        value, name = getattr(asked, field.name), _OPTIONS.get(field.name, field.name)
        option = f"--{name.replace('_', '-')}"
        if name in ("paths", "resume") or (value == field.default and name != "out"):
            continue
        if name == "shard":
            words.append(f"{option}={value[0]}/{value[1]}")
        elif value is True:
            words.append(option)
        else:
            words += (
                f"{option}={each}" for each in (value if isinstance(value, tuple) else [value])
            )
    if asked.paths:
        words += ["--", *map(str, asked.paths)]
    return f"cd {shlex.quote(run.header.folder)} && {shlex.join(words)}"
