"""Runs each repro before it is handed out, and says what to run in place of one that fails."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gradharness.collect import imports
from gradharness.core import limits
from gradharness.core.case import Case, Origin
from gradharness.core.conventions import SKIP_REPROS_VARIABLE
from gradharness.core.finding import Confirmed, Finding, Repro
from gradharness.core.result import Outcome, Status
from gradharness.core.text import literal
from gradharness.execute.engine import Engine
from gradharness.execute.progress import track
from gradharness.repro.script import LAST_LINE, script
from gradharness.repro.subject import located
from gradharness.store.run import Run

_COLLECT_ENV = Case(
    "collect_env",
    "from torch.utils import collect_env\nprint(collect_env.get_pretty_env_info())\n",
    Origin.REPRO,
)


def prove(
    engine: Engine,
    run: Run,
    findings: Sequence[Finding],
    is_run: Callable[[Finding], bool] = lambda _: True,
) -> list[Finding]:
    def proven(finding: Finding) -> Repro:
        if not is_run(finding):
            return Repro(script(finding.smallest, run))
        repro = confirmed(engine, run, finding)
        if repro.confirmed is Confirmed.NOT_RUN:
            return repro
        # Each runner would give the same, so the first in that place is asked.
        place = next(f.target for f in by_target if f.target[1:] == finding.target[1:])
        _, start, rest = engine.evaluate(_COLLECT_ENV, place).detail.partition("PyTorch version")
        return replace(repro, environment=start + rest)

    by_target = sorted(findings, key=lambda finding: finding.target)
    repros = dict(track("repros", engine.map(proven, by_target), len(findings)))
    return [replace(finding, repro=repros[finding]) for finding in findings]


def confirmed(engine: Engine, run: Run, finding: Finding) -> Repro:
    finding = finding.smallest
    text = script(finding, run)
    if not finding.present or os.environ.get(SKIP_REPROS_VARIABLE):
        return Repro(text)
    repro = Case(finding.id, text, Origin.REPRO, finding.witness.path)
    if problem := _problem(engine, finding, repro):
        return Repro(text, Confirmed.NO, problem)
    return Repro(text, Confirmed.YES, "", _last_words(engine.evaluate(repro, finding.target)))


def case_file(finding: Finding, out: Path) -> tuple[Path, bool]:
    """The file that shows the fault under `gradharness run`, and whether it has to be written."""
    finding = finding.to_run_again
    if os.path.isfile(finding.witness.path) and not finding.witness.variation:
        return Path(finding.witness.path), False
    return out / "repros" / f"{finding.id}-case.py", True


def case_text(case: Case) -> str:
    """What to write to that file, from where a variation must still find its neighbours."""
    text = located(case)
    if not (case.variation and imports.beside(case.path, case.source)):
        return text
    future = [n for n in imports.parse(text).body if getattr(n, "module", "") == "__future__"]
    lines, at = text.split("\n"), (future and future[-1].end_lineno) or 0
    lines.insert(at, f'__import__("sys").path.insert(0, {literal(os.path.dirname(case.path))})')
    return "\n".join(lines)


def instead(finding: Finding, run: Run, out: Path) -> str:
    """What to tell the reader of a repro that did not show its fault, or nothing."""
    if not finding.has_repro:
        return f"There is no repro: {'; '.join(finding.witness.omitted)}."
    if finding.repro.confirmed is not Confirmed.NO:
        return ""
    asked, (runner, device, env) = run.header.arguments, finding.target
    words = ["gradharness", "run", os.path.abspath(case_file(finding, out)[0]), "--runner", runner]
    words += ["--device", device] * (device != "cpu")
    if len(asked.pythons) == len(run.header.environments):
        words += ["--python", asked.pythons[run.header.environments.index(env)]]
    words += ["--timeout", f"{asked.timeout:g}"] if asked.timeout else []
    words += ["--memory", f"{asked.memory:g}"] * (asked.memory != limits.DEFAULT_MEMORY_GIB)
    # The default folder may be this run's, which would be replaced.
    command = shlex.join([*words, "--out", f"reports/{finding.id}"])
    return f"The repro did not show the fault: {finding.repro.problem}. This does: {command}"


def _problem(engine: Engine, finding: Finding, repro: Case) -> str:
    """On the eager runner, the engine gives a script `--eager`."""
    outcome = engine.evaluate(repro, finding.target)
    if outcome.status is not Status.MISMATCH or LAST_LINE not in outcome.detail:
        return _ending(outcome)
    error = finding.mismatch.actual.partition(":")[0]
    if "raises" in finding.symptom.kind and error not in outcome.detail:
        return f"it raised something other than {error}"
    # A generated program has nothing that could differ between two eager runs. A file may.
    if not finding.witness.program and finding.target.runner != "eager":
        control = engine.evaluate(repro, finding.target._replace(runner="eager"))
        if control.status is not Status.AGREE:
            return f"with --eager {_ending(control)}"
    return ""


def _ending(outcome: Outcome) -> str:
    if outcome.status is Status.AGREE:
        return "it exited 0"
    return f"it ended with {outcome.detail.rpartition(chr(10))[2][:200]!r}"


def _last_words(outcome: Outcome) -> str:
    """What was read and each side's answer, without the compiler's logs around them."""
    found = re.findall(rf"(?m)^(?:.*\neager: .*\n)?{LAST_LINE}.*", outcome.detail)
    return str(found[-1])[: limits.MESSAGE_CHARACTERS] if found else ""
