"""A finding as a standalone script, and as a draft of a bug report."""

from __future__ import annotations

import ast
import functools
import json
import os
import re
from typing import Any

import jinja2

from gradharness import runner_names
from gradharness.case import Origin
from gradharness.finding import Finding
from gradharness.record import Run
from gradharness.result import Aspect, Mismatch
from gradharness.triage import case_source

_BACKENDS = {"dynamo": "eager", "aot_eager": "aot_eager", "inductor": "inductor"}
_ONE_BUILD_PER_MODE = ("export", "export_strict", "reexport")
_NUMERIC = (Aspect.VALUE, Aspect.GRADIENT, Aspect.MUTATION)


def script(finding: Finding, run: Run) -> str:
    case, mismatch, outcome = finding.witness, finding.mismatch, finding.outcome
    info = run.targets[finding.target]
    lost = mismatch.aspect in (Aspect.CRASH, Aspect.TIMEOUT)
    # A file may hold anything, so it is loaded as a module, and each side gets its own process.
    embedded = lost or case.origin is not Origin.GENERATED
    options = case_source.options(case)
    calls = [call.ambient for call in outcome.calls] or case_source.calls(case)
    calls = calls[: mismatch.call + 1]
    when, reading = _reading(mismatch, embedded)
    raises = any(call.raised or call.eager_raised for call in outcome.calls)
    backward = when == "after_backward" or len(calls) > 1
    return _render(
        "repro.py.j2",
        id=finding.id,
        title=finding.title,
        versions=", ".join(f"{name} {version}" for name, version in info.versions.items()),
        shims=info.shims,
        source=case.source if embedded else re.sub(r"\n\n\n", "\n\n", case.source.rstrip()),
        embedded=embedded,
        folder=os.path.dirname(case.path) if case_source.imports_neighbour(case) else "",
        watched=list(outcome.watched),
        calls=calls,
        parameters="args, kwargs" if embedded else "args",
        arguments="*args, **kwargs" if embedded else "*args",
        on_device="" if finding.target.device == "cpu" else 'with torch.device("cuda"): ',
        timeout=run.header["arguments"]["timeout"] + 30,
        aspect=str(mismatch.aspect),
        heading=f"{mismatch.aspect} ({mismatch.where}), in the last call",
        when=when,
        reading=reading,
        catches=raises or when == "inside" or mismatch.aspect is Aspect.EXCEPTION,
        backward=backward and options.get("BACKWARD", True),
        walks_objects=case.origin is not Origin.GENERATED,
        numeric=mismatch.aspect in _NUMERIC
        and "requires_grad" not in mismatch.kind
        and mismatch.kind != "structure",
        tolerances=_tolerances(options),
        one_build_per_mode=finding.target.runner in _ONE_BUILD_PER_MODE,
        **_compiler(finding.target.runner, run.header["folder"]),
    )


def draft(finding: Finding, run: Run) -> str:
    return _render(
        "draft.md.j2",
        finding=finding,
        mismatch=finding.mismatch,
        info=run.targets[finding.target],
        script=script(finding, run),
    )


def _reading(mismatch: Mismatch, embedded: bool) -> tuple[str, str]:
    """At what point of a call the script reads the thing that differs, and the expression."""
    access = mismatch.access
    if embedded and not re.match(r"(getattr\(|list\()*(output|args|kwargs)\b|\(?torch\.", access):
        access = f"eval({access!r}, vars(case))"
    match mismatch.aspect, mismatch.kind:
        case Aspect.MODE_AFTER, _:
            return "inside", access
        case Aspect.PROCESS_STATE, _:
            return "inside", f"str({access})"
        case Aspect.EXCEPTION, kind:
            return "after_backward" if "backward" in kind else "after_call", "raised"
        case Aspect.GRADIENT, _:
            return "after_backward", f"{access}.grad"
        case Aspect.CRASH | Aspect.TIMEOUT, _:
            return "after_backward", '"returns"'
        case Aspect.GRAPH, _:
            return "after_call", "list(defects)"
        case Aspect.IS_INFERENCE, _:
            return "after_call", f"{access}.is_inference()"
        case Aspect.OBSERVED_FLAG, _:
            return "after_call", f"bool({access})"
        case Aspect.VALUE, "structure":
            return "after_call", "str(torch.utils._pytree.tree_structure(output))"
        case aspect, kind if aspect is Aspect.REQUIRES_GRAD or "requires_grad" in kind:
            return "after_call", f"{access}.requires_grad"
    return "after_call", f"value.detach().clone() if torch.is_tensor(value := {access}) else value"


def _compiler(runner: str, working_folder: str) -> dict[str, str]:
    names = {"runner": runner, "family": runner, "backend_module": "", "backend": ""}
    backend = _BACKENDS.get(runner) or runner.removeprefix(runner_names.COMPILE_PREFIX)
    if backend == runner and runner not in _BACKENDS:
        return names
    module, colon, function = backend.partition(":")
    if not colon:
        return names | {
            "family": backend if backend == "inductor" else "",
            "backend": _python(backend),
        }
    # The worker also looked for the backend's module in the working directory.
    found = {"backend_module": module, "backend_folder": working_folder}
    return names | found | {"backend": f"{module}.{function}"}


def _tolerances(options: dict[str, Any]) -> str:
    if "RTOL" not in options and "ATOL" not in options:
        return ""
    return f", rtol={options.get('RTOL', 1.3e-6)!r}, atol={options.get('ATOL', 1e-5)!r}"


def _python(value: object) -> str:
    text = json.dumps(value)
    # JSON writes a character beyond the basic plane as two, which Python does not join.
    return text if ast.literal_eval(text) == value else ascii(value)


def _block(source: str) -> str:
    """A string literal that shows the source as it is."""
    for quotes in ("'''", '"""'):
        if quotes not in source and source.endswith("\n"):
            return f"r{quotes}{source}{quotes}"
    return "(\n" + "".join(f"    {line!r}\n" for line in source.splitlines(keepends=True)) + ")"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradharness.triage"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "python": _python,
        "block": _block,
        "fenced": _fenced,
        # Python reads "coding:" in either of the first two lines as the file's encoding.
        "comment": lambda text: re.sub(r"coding([:=])", r"coding \1", _one_line(text)),
        "markdown": lambda text: re.sub(r"([\\`*\[\]<>|&@]|\b_|_\b)", r"\\\1", _one_line(text)),
    }
    return environment


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)
