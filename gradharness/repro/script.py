"""A finding as a script that stands alone: the case, its calls, and eager beside compiled."""

import ast
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path

from gradharness.collect import imports
from gradharness.core import runner_names
from gradharness.core.case import GeneratedCase
from gradharness.core.finding import Finding
from gradharness.core.result import AUTOGRAD_CHECK
from gradharness.core.task import Compare
from gradharness.core.text import literal, printable
from gradharness.repro import snippets, witnessed
from gradharness.repro.history import HistoryRunFunction
from gradharness.repro.run_function import SUPPRESSED, RunFunction
from gradharness.store.run import Run
from gradharness.worker.compare.aspects import kind_of

# How the last line that a script prints starts, by which one that ran to its end is known.
LAST_LINE = "compiled: "
_COMPILED = 'run(compiled="--eager" not in sys.argv)'
# No accident of a worker's end gives this exit status.
_RETURNED = 42
# The modules that a script's own lines use without importing them.
_MODULES = {"contextlib", "copy", "io", "json", "numpy", "os", "random", "signal", "subprocess"}
_MODULES |= {"sys", "tempfile", "types", "unittest"}
# In an expression for something that differs, these are the call's and never the case's globals.
_OF_A_CALL = {"output", "args", "kwargs", "calls"}

# Given the function `run`, the blocks of code that follow it.
Ending = Callable[[RunFunction], list[str]]


def script(finding: Finding, run: Run) -> str:
    versions = run.targets[finding.target].versions
    used = ", ".join(f"{name} {version}" for name, version in versions.items())
    header = [
        comment(f"{finding.id} {finding.heading}"),
        comment(f"Seen with {used}."),
        "# Exits 1 while the fault is there, 0 once it is gone, and 2 if it cannot tell.",
        "# With --eager it compiles nothing.",
    ]
    first = [snippets.EXIT_2_ON_ERROR]
    if kind_of(finding.symptom).reading:
        return assembled(finding, run, header, [], lambda side: _compared(finding, side), first)
    # A crash or a hang, which may come as the file loads. So a child process does all the work.
    start = [
        'if "--child" not in sys.argv:',
        '    status = subprocess.call([sys.executable, *sys.argv, "--child"])',
        f'    print("{LAST_LINE}" + ("returns" if status == {_RETURNED} else "does not return"))',
        f"    sys.exit({{{_RETURNED}: 0, 2: 2}}.get(status, 1))",
        *alarm(finding, run),
    ]
    end = f"with {SUPPRESSED}:\n    {_COMPILED}\nsys.exit({_RETURNED})"
    return assembled(finding, run, header, start, lambda _: [end], first)


def assembled(
    finding: Finding,
    run: Run,
    header: list[str],
    start: list[str],
    ending: Ending,
    first: Sequence[str] = (),
) -> str:
    """The case's code, with `start` before it, and the function `run` and the ending after it.

    `first` comes even before torch is imported.
    """
    code = witnessed.of(finding, run.header.folder)
    taken = _names_of_case(finding)
    after = _after(finding, run, code, ending, hidden=set())
    if hidden := (_bound_anywhere(after) & taken) - _OF_A_CALL:
        after = _after(finding, run, code, ending, hidden)
    before = "\n".join([*start, *code.prelude])
    if (imports.bound(after) | _modules_in(after)) & taken:
        # Inside a function, the script's names leave the case's as they are.
        name = next(name for n in range(len(taken) + 1) if (name := "main" + "_" * n) not in taken)
        body = "\n".join(
            [*_imports_for(after), "import torch", "", after.replace("\n\n\n", "\n\n")]
        )
        needed, after = before, f"def {name}():\n{textwrap.indent(body, '    ')}\n\n\n{name}()"
    else:
        needed = f"{before}\n{after}"
    needed_imports = _imports_for("\n".join([*first, *code.environment, needed]))
    top = [*header, *code.future, *needed_imports, *first, *code.environment]
    blocks = ["\n".join([*top, "", *code.imports]), before, *code.definitions, after]
    return "\n\n\n".join(filter(None, blocks)) + "\n"


def tolerance(finding: Finding, side: RunFunction) -> str:
    """As keywords, or nothing if the two sides must be equal."""
    mismatch = finding.mismatch
    if "$numbers" not in side.reading.value or not (mismatch.numbers or mismatch.gap):
        return ""
    # Half of the difference that was found is still more than rounding.
    return f"rtol=0, atol={mismatch.gap / 2:.3g}" if mismatch.gap else "rtol=0.01, atol=1e-5"


def reference(finding: Finding) -> tuple[list[str], list[str]]:
    """The blocks that must follow `run`, and the lines that make `expected` of eager's result."""
    if isinstance(finding.witness, GeneratedCase):
        return [], ["expected = run(compiled=False)"]
    return [snippets.AS_REFERENCE], snippets.FROM_REFERENCE


def alarm(finding: Finding, run: Run) -> list[str]:
    """What ends a script that hangs."""
    seconds = run.header.arguments.resources.seconds_for(Compare(finding.witness))
    return [f"signal.alarm({round(seconds) + 1})"] if finding.symptom.aspect == "timeout" else []


def comment(text: str) -> str:
    # Python reads "coding:" in either of the first two lines as the file's encoding.
    return "# " + re.sub(r"coding([:=])", r"coding \1", printable(text))


def _after(
    finding: Finding, run: Run, code: witnessed.Witnessed, ending: Ending, hidden: Set[str]
) -> str:
    kind = HistoryRunFunction if finding.outcome.replay.history else RunFunction
    side = kind(finding, code, _shims(finding, run), hidden)
    blocks = [*side.setup(), side.definition(), *ending(side)]
    backends = runner_names.packages([finding.target.runner])
    if imports.neighbours(Path(run.header.folder), backends)[0]:
        blocks.insert(0, f"sys.path.append({literal(run.header.folder)})")
    return "\n\n\n".join(blocks)


def _shims(finding: Finding, run: Run) -> list[str]:
    """Those of every version in the run, since one script serves them all."""
    alike = (info for info in run.targets.values() if info.target.runner == finding.target.runner)
    return [shim for info in alike for shim in info.shims]


def _exit(finding: Finding, side: RunFunction) -> list[str]:
    if not side.reading.catches:
        if not (allowed := tolerance(finding, side)):
            return ["sys.exit(actual != expected)"]
        tensors = "torch.DoubleTensor(actual), torch.DoubleTensor(expected)"
        return [f"sys.exit(not torch.allclose({tensors}, {allowed}, equal_nan=True))"]
    if finding.symptom.kind.endswith("accepts"):
        return [
            "if expected is None and actual is not None:  # that is another fault",
            "    sys.exit(2)",
            "sys.exit(expected is not None and actual is None)",
        ]
    # The innermost error's type, and that of the compiler's own around it, which versions change.
    inner = finding.symptom.kind.partition(":")[2].replace(AUTOGRAD_CHECK, "RuntimeError")
    types = dict.fromkeys(filter(None, [inner, finding.mismatch.actual.partition(":")[0]]))
    is_other = " and ".join(f"{literal(name)} not in actual" for name in types)
    return [
        f"if expected is not None or (actual is not None and {is_other}):  # another error",
        "    sys.exit(2)",
        "sys.exit(actual is not None)",
    ]


def _compared(finding: Finding, side: RunFunction) -> list[str]:
    is_short = "$access" in side.reading.value[:12]
    heading = side.value if is_short else finding.mismatch.subject
    blocks, expecting = reference(finding)
    lines = [
        *expecting,
        f"actual = {_COMPILED}",
        f"print({literal(printable(heading))})",
        'print(f"eager:    {expected}")',
        f'print(f"{LAST_LINE}{{actual}}")',
        *_exit(finding, side),
    ]
    return [*blocks, "\n".join(lines)]


def _names_of_case(finding: Finding) -> set[str]:
    """Those to which a file gives a meaning of its own. A plain import means what ours does."""
    if isinstance(finding.witness, GeneratedCase):
        return set()
    body = imports.parse(source := finding.witness.source).body
    plain = {a.name for n in body if isinstance(n, ast.Import) for a in n.names if not a.asname}
    return imports.bound(source) - (plain & {"numpy", *sys.stdlib_module_names}) - {"torch"}


def _bound_anywhere(text: str) -> set[str]:
    def names() -> Iterator[str]:
        for node in ast.walk(imports.parse(text)):
            match node:
                case ast.Name(name, ast.Store()) | ast.arg(name) | ast.alias(_, str(name)):
                    yield name
                case ast.FunctionDef(name) | ast.ClassDef(name) | ast.ExceptHandler(_, str(name)):
                    yield name

    return {*names(), *imports.bound(text), *_modules_in(text)}


def _modules_in(text: str) -> set[str]:
    return {n.id for n in ast.walk(imports.parse(text)) if isinstance(n, ast.Name)} & _MODULES


def _imports_for(text: str) -> list[str]:
    modules = sorted(_modules_in(text))
    return ["import unittest.mock" if name == "unittest" else f"import {name}" for name in modules]
