"""A finding as a standalone script: the function, its calls, and eager beside compiled."""

import ast
import re
import sys
from pathlib import Path

from gradharness.collect import imports
from gradharness.core import runner_names
from gradharness.core.finding import Finding
from gradharness.core.text import literal, printable
from gradharness.repro import subject as subjects
from gradharness.repro.history import HistorySide
from gradharness.repro.side import CLOSE, OPEN, Side
from gradharness.store.run import Run
from gradharness.worker.compare.aspects import kind_of

# How the last line that a script prints starts, by which one that ran to its end is known.
LAST_LINE = "compiled: "
# For a file: what eager gives, and the lines that answer for it.
REFERENCE = 'json.loads(subprocess.check_output([sys.executable, __file__, "--reference"]).splitlines()[-1])'  # noqa: E501
AS_REFERENCE = (
    'if "--reference" in sys.argv:  # eager gets its own process, and so its own state',
    '    sys.exit(print("\\n" + json.dumps(run(compiled=False))))',
)

# A file's script has at most this many lines of its own.
_OWN_LINES = 25
_COMPILED = 'run(compiled="--eager" not in sys.argv)'
_MODULES = (
    r"sys|os|io|json|copy|random|signal|subprocess|tempfile|types|contextlib|unittest\.mock|numpy"
)
_NAMES = (
    r"run|f|expected|actual|compiled|seen|state|call|mode|error|made|before|version|cotangent"
    r"|starts|Wrapper|wrapper|calls|built|model"
)
# No accident of a worker's end gives this exit status.
_RETURNED = 42


def script(finding: Finding, run: Run) -> str:
    subject = subject_of(finding, run)
    lines = _lines(finding, run, subject, looped=False)
    if not finding.witness.program and len(lines) - len(subject.code) > _OWN_LINES:
        lines = _lines(finding, run, subject, looped=True)
    return "\n".join(lines) + "\n"


def subject_of(finding: Finding, run: Run) -> subjects.Subject:
    case, device = finding.witness, finding.target.device
    if case.program:
        return subjects.of_program(case, device)
    return subjects.of_file(case, finding.outcome.replay, device, run.header.folder)


def side_of(finding: Finding, run: Run, subject: subjects.Subject) -> tuple[Side, list[str]]:
    """And the lines that must come before its function."""
    info, folder = run.targets[finding.target], run.header.folder
    side = (HistorySide if finding.outcome.replay.history else Side)(finding, subject, info.shims)
    backends = runner_names.packages([finding.target.runner])
    setup = [f"sys.path.append({literal(folder)})"] * bool(
        imports.neighbours(Path(folder), backends)[0]
    )
    return side, setup + side.setup()


def assembled(
    finding: Finding,
    subject: subjects.Subject,
    before: list[str],
    code: list[str],
    after: list[str],
) -> list[str]:
    """The case's code, between lines that keep clear of its names, after their imports."""
    used = re.findall(
        rf"(?<![\w.])({_MODULES})\.", re.sub(f"{OPEN}.*?{CLOSE}", "", "\n".join(before + after))
    )
    taken = set() if finding.witness.program else _taken(finding.witness.source)
    return [
        *subject.opening,
        *[_renamed(f"import {', '.join(sorted(set(used)))}", taken)] * bool(used),
        *subject.imports,
        *(_renamed(line, taken) for line in before),
        *code,
        *(_renamed(line, taken) for line in after),
    ]


def tolerance(finding: Finding, side: Side) -> str:
    """As keywords, or nothing if the two sides must be equal."""
    mismatch = finding.mismatch
    if "$numbers" not in side.reading.value or not (mismatch.numbers or mismatch.gap):
        return ""
    # Half of the difference that was found is still more than rounding.
    return f"rtol=0, atol={mismatch.gap / 2:.3g}" if mismatch.gap else "rtol=0.01, atol=1e-5"


def alarm(finding: Finding, run: Run) -> list[str]:
    """What ends a script that hangs."""
    seconds = run.header.arguments.resources.seconds_for(finding.witness)
    return [f"signal.alarm({round(seconds) + 1})"] * (finding.symptom.aspect == "timeout")


def comment(text: str) -> str:
    # Python reads "coding:" in either of the first two lines as the file's encoding.
    return "# " + re.sub(r"coding([:=])", r"coding \1", printable(text))


def _lines(finding: Finding, run: Run, subject: subjects.Subject, looped: bool) -> list[str]:
    side, setup = side_of(finding, run, subject)
    watching, end = (
        _watched(finding, run)
        if not kind_of(finding.symptom).reading
        else ([], _compared(finding, side))
    )
    before = [*watching, *subject.prelude]
    after = [*[""] * bool(setup and setup[0]), *setup, "", *side.function(looped), "", *end]
    if looped:
        # Less the header's two lines and the two imports.
        after = _folded(after, _OWN_LINES - 4 - len(before) - len(subject.opening))
    versions = ", ".join(
        f"{name} {version}" for name, version in run.targets[finding.target].versions.items()
    )
    return [
        comment(f"{finding.id} {finding.heading}"),
        comment(
            f"Seen with {versions}. Exits 1 while the fault is there; --eager compiles nothing."
        ),
        *assembled(finding, subject, before, subject.code, after),
    ]


def _compared(finding: Finding, side: Side) -> list[str]:
    mismatch = finding.mismatch
    lines = [f"expected, actual = run(compiled=False), {_COMPILED}"]
    if not finding.witness.program:
        lines = [
            *AS_REFERENCE,
            f"expected, actual = {REFERENCE}, {_COMPILED}",
        ]
    differs = (
        "(actual is None) != (expected is None)" if side.reading.catches else "actual != expected"
    )
    if allowed := tolerance(finding, side):
        tensors = "*map(torch.DoubleTensor, (actual, expected))"
        differs = f"not torch.allclose({tensors}, {allowed}, equal_nan=True)"
    shown = re.sub(f"[{OPEN}{CLOSE}]", "", side.value)
    heading = (
        shown if "$access" in side.reading.value[:12] else f"{mismatch.aspect} of {mismatch.where}"
    )
    sides = f'f"eager:    {{expected}}", f"{LAST_LINE}{{actual}}"'
    return [
        *lines,
        f'print({OPEN}{literal(printable(heading))}{CLOSE}, {sides}, sep="\\n")',
        f"sys.exit({differs})",
    ]


def _watched(finding: Finding, run: Run) -> tuple[list[str], list[str]]:
    """For a crash or a hang, which may come as the file loads: the script's start, and its end."""
    start = [
        'if "--child" not in sys.argv:',
        f'    returned = subprocess.call([sys.executable, *sys.argv, "--child"]) == {_RETURNED}',
        f'    print("{LAST_LINE}" + ("returns" if returned else "does not return"))',
        "    sys.exit(not returned)",
    ]
    start += alarm(finding, run)
    quietly = ["with contextlib.suppress(Exception):", f"    {_COMPILED}"]
    return start, [*quietly, f"sys.exit({_RETURNED})"]


def _folded(lines: list[str], room: int) -> list[str]:
    """With no empty line, and as few as it takes of the statements on the line before them."""
    text = "\n".join(filter(None, lines)) + "\n"
    simple = r"(?!(?:if|for|with|try|except|def|class)\b)\S"
    only_child = rf"(?m)^( *)([^#\n]*:)\n\1    ({simple}.*)\n(?!\1 )"
    next_line = rf"(?m)^( *)({simple}[^#\n]*)\n\1({simple}.*)\n"
    for pattern, joined in 2 * [(only_child, r"\1\2 \3\n"), (next_line, r"\1\2; \3\n")]:
        if (excess := text.count("\n") - room) > 0:
            text = re.sub(pattern, joined, text, count=excess)
    return text.splitlines()


def _taken(source: str) -> set[str]:
    """The names to which a file gives a meaning of its own."""
    body = imports.parse(source).body
    plain = {a.name for n in body if isinstance(n, ast.Import) for a in n.names if not a.asname}
    return imports.bound(source) - (plain & {"numpy", *sys.stdlib_module_names})


def _renamed(line: str, taken: set[str]) -> str:
    """With an underscore after each of the script's names that the file uses too."""

    def rename(found: re.Match[str]) -> str:
        if (name := found["name"]) not in taken:
            return found["own"] or found[0]
        return f"{name} as {name}_" if line.startswith("import ") else f"{name}_"

    name = rf"(?<![\w.\-\"])(?P<name>{_NAMES}|{_MODULES})\b(?!\")"
    return re.sub(rf"{OPEN}(?P<own>.*?){CLOSE}|  # .*|{name}", rename, line)
