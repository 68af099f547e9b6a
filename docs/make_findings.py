"""Writes findings.md from the known differences, and from running the scripts in repros/."""

import argparse
import os
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from gradharness.core.case import GeneratedCase, curated_folder
from gradharness.core.finding import Finding, Severity
from gradharness.core.result import Mismatch, Outcome, Status, Target
from gradharness.core.text import in_markdown, markdown_table
from gradharness.report.grouped import NEWEST_TORCH, why_folded
from gradharness.store import known
from gradharness.worker.compare.aspects import ASPECTS

DOCS = Path(__file__).parent
MOST_LINES = 20
# The script, its heading, and the runner and name of its entry. The order is a judgement: wrong
# numbers in ordinary code come first.
LEADING = [
    (
        "gradient_reversal_lost",
        "A gradient reversal layer loses its sign",
        "aot_eager",
        "a Function that returns its input is replayed as a view",
    ),
    (
        "export_no_grad_in_autocast",
        "Export drops `no_grad` inside `autocast`",
        "export",
        "export drops no_grad inside autocast",
    ),
    (
        "detached_view_transposed",
        "`y.detach()` of a returned view has the wrong values",
        "aot_eager",
        "a detached view of an intermediate has its view applied twice",
    ),
    (
        "hook_on_returned_view",
        "A hook that clips the gradient of a returned view is dropped",
        "aot_eager",
        "a hook on a returned view of an input is dropped",
    ),
    (
        "narrow_in_func_grad",
        "`func.grad` through `narrow` with a tensor start is all zeros",
        "aot_eager",
        "func.grad of narrow() with a tensor as its start is zero",
    ),
    (
        "region_buffer_reused",
        "A `nested_compile_region` gives wrong gradients",
        "inductor",
        "a nested compile region's result is overwritten before backward",
    ),
    (
        "stored_context_not_left",
        "A `no_grad` object that crosses a graph break is never left",
        "dynamo",
        "a context object that crosses a graph break is not left",
    ),
    (
        "no_grad_view_sends_gradient",
        "`x.t()` under `no_grad` sends a gradient to `x`",
        "aot_eager",
        "an output view is replayed in the caller's mode",
    ),
    (
        "export_inference_mode",
        "Export drops `inference_mode`",
        "export",
        "export does not record inference_mode",
    ),
    (
        "update_under_enable_grad",
        "An in-place update under `enable_grad` is detached",
        "aot_eager",
        "an input's update under enable_grad is not recorded in a no_grad call",
    ),
]
INTRODUCTION = """\
# Faults found

The ten faults most worth reporting on torch {newest}, and below them every other entry of
[`cases/known.toml`](../cases/known.toml). Causes, labels and the choice of ten are model-labelled.
`python docs/make_findings.py --python EXE` writes this page.

Each of the ten is silent, and its script was run on torch {torch} on a CPU. "Unreported" means
only that the searches given found no report. They were made in a stored copy of the tracker, so
search again before you file one.
"""
THE_REST = """\
## The rest

There are {entries} rows: {labels}. A fault is listed under
[the lowest compiler that shows it](triage.md), and under the first
[reason to fold it](triage.md#what-is-read-first) that holds. An entry has a row for each of its
runners and ranges of versions.

The last four columns come from running each entry's examples on the newest torch that has the
fault, which was done for {tried} of the {examples} examples.
"""
UNFOLDED = f"Also live on torch {NEWEST_TORCH}, silent and unreported"


def as_finding(entry: known.Entry, match: known.Match) -> Finding:
    """As much of one as folding looks at."""
    aspect, _, kind = match.symptom.partition(":")
    kind = kind or ASPECTS[aspect].kinds[0].pattern
    kind += ":" * kind.endswith("raises")  # of any type
    found, nothing = Mismatch(0, "grad", aspect, kind, "", "", ""), Outcome(Status.MISMATCH, "")
    identity = "gh-0", "", Target(entry.runner, "cpu", ""), found.symptom, (), Severity.LOW, False
    witness = GeneratedCase("", "", "")
    return Finding(*identity, witness, nothing, found, known=entry.known, diagnosis=match.diagnosis)


def folded(entry: known.Entry) -> str:
    """An entry leads if any of its findings does, and was seen to."""
    reasons = [why_folded(as_finding(entry, match)) for match in entry.match]
    if all(reasons):
        return "fixed" if reasons[0].startswith("fixed in") else reasons[0]
    if not any(match.tried_on for match in entry.match):
        return "silent, with no example to diagnose"
    leading = (match for match, reason in zip(entry.match, reasons, strict=True) if not reason)
    is_live = any(match.tried_on.startswith(NEWEST_TORCH) for match in leading)
    return UNFOLDED if is_live else f"not seen on torch {NEWEST_TORCH}"


def run(python: str, *arguments: str) -> str:
    environ = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TORCHINDUCTOR_FX_GRAPH_CACHE": "0"}
    done = subprocess.run([python, *arguments], env=environ, capture_output=True, text=True)
    # A CUDA build says so on any machine without a GPU.
    said = [line for line in done.stderr.splitlines() if "No CUDA runtime" not in line]
    if done.returncode or said:
        raise SystemExit(f"{arguments[-1]} was not silent:\n{done.stderr}")
    return done.stdout


def section(number: int, stem: str, heading: str, entry: known.Entry, python: str) -> Iterator[str]:
    file = DOCS / "repros" / f"{stem}.py"
    script = f"# docs/repros/{file.name}\n{file.read_text(encoding='utf-8')}"
    if script.count("\n") > MOST_LINES:
        raise SystemExit(f"{file} has more than {MOST_LINES} lines")
    if not entry.searched or all(why_folded(as_finding(entry, match)) for match in entry.match):
        raise SystemExit(f"{entry.name!r} is folded, or nobody has searched for a report of it")
    printed = run(python, str(file))
    eager, compiled = (line.partition(" ")[2] for line in printed.splitlines())
    if eager == compiled:
        raise SystemExit(f"{file} no longer shows its fault")
    yield f"## {number}. {heading}\n\n{in_markdown(entry.reason)}\n"
    yield f"```python\n{script}```\n\n```text\n{printed}```\n"
    _, hits, _, settings = answers(entry)
    facts = {
        "Compiler at fault": f"`{entry.runner}`, {entry.known.history}",
        "Also shows on": hits,
        "Goes away with": settings,
        "Workaround": in_markdown(entry.known.workaround),
        "Entry": in_markdown(entry.name),
        "Searched, with no report found": in_markdown(entry.searched),
    }
    yield from (f"- **{name}:** {text}" for name, text in facts.items() if text)
    yield ""


def answers(entry: known.Entry) -> list[str]:
    if not (tried := [match for match in entry.match if match.tried_on]):
        return ["not measured", "", "", ""]
    versions = sorted({match.tried_on.removesuffix(".0") for match in tried})
    share = f" ({len(tried)} of {len(entry.match)})" * (len(tried) < len(entry.match))
    warned = {{True: "yes", False: "no", None: "not heard"}[match.warned] for match in tried}
    return [
        ", ".join(versions) + share,
        ", ".join(f"`{name}`" for name in sorted({r for match in tried for r in match.hits})),
        ", ".join(sorted(warned)),
        ", ".join(sorted({f"`{m.goes_away_with}`" for m in tried if m.goes_away_with})),
    ]


def row(entry: known.Entry) -> list[str]:
    name = f"[{in_markdown(entry.name)}]({entry.link})" if entry.link else in_markdown(entry.name)
    aspects = sorted({match.symptom.partition(":")[0] for match in entry.match})
    versions = ", ".join(filter(None, [entry.known.history, entry.torch and f"`{entry.torch}`"]))
    return [name, f"`{entry.runner}`", entry.label, ", ".join(aspects), versions, *answers(entry)]


def the_rest(entries: list[known.Entry], shown: list[known.Entry]) -> Iterator[str]:
    matches = [match for entry in entries for match in entry.match]
    labels = Counter(entry.label for entry in entries).most_common()
    yield THE_REST.format(
        entries=len(entries),
        labels=", ".join(f"{count} `{label}`" for label, count in labels),
        tried=sum(bool(match.tried_on) for match in matches),
        examples=len(matches),
    )
    by_reason = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.runner, entry.name)):
        if not any(entry is other for other in shown):
            by_reason[folded(entry)].append(entry)
    header = ["Fault", "Compiler", "Label", "Aspect", "Versions"]
    header += ["Run on", "Also shows on", "Warned", "Goes away with"]
    for reason in sorted(by_reason, key=lambda reason: (reason != UNFOLDED, reason.lower())):
        title = f"{reason[0].upper()}{reason[1:]} ({len(by_reason[reason])})"
        yield f"<details><summary>{title}</summary>\n"
        yield from markdown_table(header, map(row, by_reason[reason]))
        yield "\n</details>\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help=f"one with torch {NEWEST_TORCH}")
    python = parser.parse_args().python
    torch = run(python, "-c", "import torch; print(torch.__version__)").strip()
    if not torch.startswith(f"{NEWEST_TORCH}."):
        raise SystemExit(f"--python {python} has torch {torch}, and {NEWEST_TORCH} is needed")
    entries = known.load(curated_folder() / "known.toml")
    lines, shown = [INTRODUCTION.format(newest=NEWEST_TORCH, torch=torch)], []
    for number, (stem, heading, runner, name) in enumerate(LEADING, 1):
        entry = next(each for each in entries if (each.runner, each.name) == (runner, name))
        lines += section(number, stem, heading, entry, python)
        shown.append(entry)
    lines += the_rest(entries, shown)
    (DOCS / "findings.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
