"""A finding as a standalone script, and as a draft of a bug report."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

import jinja2

from gradharness.core import conventions, limits, runner_names
from gradharness.core.case import DEFAULT_CALLS, Origin
from gradharness.core.finding import Finding
from gradharness.core.request import Resources
from gradharness.core.result import Aspect, Mismatch
from gradharness.core.text import in_markdown, printable
from gradharness.store.run import Run

_LONGEST_GENERATED = 59
_NUMERIC = (Aspect.VALUE, Aspect.GRADIENT, Aspect.MUTATION)


def script(finding: Finding, run: Run) -> str:
    case, mismatch, outcome = finding.witness, finding.mismatch, finding.outcome
    info = run.targets[finding.target]
    generated = case.origin is Origin.GENERATED
    when, reading = _reading(mismatch)
    raises = any(call.raised or call.eager_raised for call in outcome.calls)
    numeric = mismatch.aspect in _NUMERIC and mismatch.kind != "structure"
    runner, variants = runner_names.split(finding.target.runner)
    text = _render(
        "generated.py.j2" if generated else "file.py.j2",
        finding=finding,
        versions=", ".join(f"{name} {version}" for name, version in info.versions.items()),
        shims=info.shims,
        generated=generated,
        source=re.sub(r"\n\n\n", "\n\n", case.source.rstrip()) if generated else case.source,
        folder=run.header["folder"],
        default_calls=list(DEFAULT_CALLS),
        on_device="" if finding.target.device == "cpu" else 'with torch.device("cuda"): ',
        timeout=Resources(1, run.header["arguments"]["timeout"]).seconds_for(case) + 30,
        aspect=str(mismatch.aspect),
        heading=f"{mismatch.aspect} ({mismatch.where}), in the last call",
        when=when,
        reading=reading,
        catches=raises or when == "inside" or mismatch.aspect is Aspect.EXCEPTION,
        numeric=numeric and "requires_grad" not in mismatch.kind,
        takes_index="make_inputs(call)" in case.source,
        steady=mismatch.aspect is Aspect.OPTIMISATION and mismatch.kind != "not_frozen",
        conventions=conventions,
        warm_up=limits.WARM_UP_CALLS,
        fused_elements=limits.FUSED_ELEMENTS,
        exports=runner in runner_names.EXPORTS,
        one_build_per_mode=runner_names.builds_once_per_mode(finding.target.runner),
        variants=variants,
        options="".join(f", {name}=True" for name in runner_names.compile_options(variants)),
        **_compiler(runner),
    )
    if generated and text.count("\n") > _LONGEST_GENERATED:
        return re.sub(r"\n\n+", "\n", text)
    return text


def draft(finding: Finding, run: Run) -> str:
    return _render(
        "draft.md.j2",
        finding=finding,
        mismatch=finding.mismatch,
        info=run.targets[finding.target],
        script=script(finding, run),
    )


def _reading(mismatch: Mismatch) -> tuple[str, str]:
    """At what point of a call the script reads the thing that differs, and the expression."""
    access = mismatch.access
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


def _compiler(runner: str) -> dict[str, str]:
    """For a torch.compile runner, its backend as an expression and the module that it is from."""
    if runner == "thunderfx":
        backend = "thunder.dynamo.ThunderCompiler()"
        return {"runner": runner, "backend": backend, "backend_module": ""}
    backend = runner_names.backend(runner)
    module, colon, function = backend.partition(":")
    if colon:
        return {"runner": runner, "backend": f"backends.{function}", "backend_module": module}
    return {"runner": runner, "backend": backend and _python(backend), "backend_module": ""}


def _python(value: object) -> str:
    text = json.dumps(value)
    # JSON writes a character beyond the basic plane as two, which Python does not join.
    return text if "\\u" not in text else ascii(value)


def _block(source: str) -> str:
    """A string literal that shows the source as it is."""
    for quotes in ("'''", '"""'):
        if quotes not in source and source.endswith("\n"):
            return f"r{quotes}{source}{quotes}"
    return "(\n" + "".join(f"    {line!r}\n" for line in source.splitlines(keepends=True)) + ")"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradharness.repro"),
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
        "comment": lambda text: re.sub(r"coding([:=])", r"coding \1", printable(text)),
        "markdown": in_markdown,
    }
    return environment


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)
