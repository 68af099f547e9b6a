"""Runs each repro before it is handed out, and says what to run in place of one that fails."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from gradharness.collect import imports
from gradharness.core import limits
from gradharness.core.case import Case, GeneratedCase, VariedCase, WatchedCase
from gradharness.core.finding import Confirmed, Finding, Repro
from gradharness.core.request import REPROS
from gradharness.core.result import Outcome, Status
from gradharness.core.task import RunScript
from gradharness.core.text import literal
from gradharness.execute.engine import Engine
from gradharness.repro.regression import regression_test
from gradharness.repro.script import LAST_LINE, script
from gradharness.repro.witnessed import located
from gradharness.store.run import Run
from gradharness.worker.compare.aspects import kind_of

_COLLECT_ENV = "from torch.utils import collect_env\nprint(collect_env.get_pretty_env_info())\n"


def not_run(run: Run, finding: Finding) -> Finding:
    return replace(finding, repro=Repro(script(finding.smallest, run)))


def prove(engine: Engine, run: Run, finding: Finding) -> Finding:
    """With its repro and what came of running that; and with its regression test, if that fails."""
    if REPROS in run.header.arguments.skip:
        return not_run(run, finding)
    small = finding.smallest
    repro = RunScript(script(small, run), small.witness.path)
    # Every runner would give the same, so the first in that place is asked.
    place = next(t for t in run.targets if t[1:] == small.target[1:] and not run.targets[t].problem)
    _, start, rest = engine.run(RunScript(_COLLECT_ENV), place).detail.partition("PyTorch version")
    if problem := _problem(engine, small, repro):
        return replace(finding, repro=Repro(repro.source, Confirmed.NO, problem, "", start + rest))
    printed = _last_words(engine.run(repro, small.target))
    test = _failing_test(engine, run, small)
    return replace(
        finding, repro=Repro(repro.source, Confirmed.YES, "", printed, start + rest, test)
    )


def case_file(finding: Finding, out: Path) -> tuple[Path, bool]:
    """The file that shows the fault under `gradharness run`, and whether it has to be written."""
    finding = finding.to_run_again
    if os.path.isfile(finding.witness.path) and not isinstance(finding.witness, VariedCase):
        return Path(finding.witness.path), False
    return out / "repros" / f"{finding.id}-case.py", True


def case_text(case: Case) -> str:
    """What to write to that file, from where a variation must still find its neighbours."""
    text = located(case)
    if not (isinstance(case, VariedCase) and imports.beside(case.path, case.source)):
        return text
    future = [n for n in imports.parse(text).body if getattr(n, "module", "") == "__future__"]
    lines, at = text.split("\n"), (future and future[-1].end_lineno) or 0
    lines.insert(at, f'__import__("sys").path.insert(0, {literal(os.path.dirname(case.path))})')
    return "\n".join(lines)


def instead(finding: Finding, run: Run, out: Path) -> str:
    """What to tell the reader of a repro that did not show its fault, or nothing."""
    if isinstance(finding.witness, WatchedCase) and not finding.has_repro:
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


def _problem(engine: Engine, finding: Finding, repro: RunScript) -> str:
    """What the script did in place of showing the fault, or nothing."""
    outcome = engine.run(repro, finding.target)
    if (
        outcome.status is Status.ERROR
        and "raises" in finding.symptom.kind
        and LAST_LINE in outcome.detail
    ):
        return f"it raised something other than {finding.mismatch.actual.partition(':')[0]}"
    if outcome.status is not Status.MISMATCH or LAST_LINE not in outcome.detail:
        return _ending(outcome)
    # A generated program has nothing that could differ between two eager runs. A file may.
    if not isinstance(finding.witness, GeneratedCase) and finding.target.runner != "eager":
        control = engine.run(replace(repro, arguments=("--eager",)), finding.target)
        if control.status is not Status.AGREE:
            return f"with --eager {_ending(control)}"
    return ""


def _failing_test(engine: Engine, run: Run, finding: Finding) -> str:
    """Nothing unless it fails by its own assertion, or for a crash or a hang by being killed."""
    test = regression_test(finding, run)
    outcome = engine.run(RunScript(test, finding.witness.path), finding.target)
    if kind_of(finding.symptom).reading is None:
        return test if outcome.status is Status.ERROR else ""
    has_failed = re.search(
        r"FAILED \(failures=1\)|^E +AssertionError", outcome.detail, re.MULTILINE
    )
    return test if outcome.status is Status.MISMATCH and has_failed else ""


def _ending(outcome: Outcome) -> str:
    if outcome.status is Status.AGREE:
        return "it exited 0"
    return f"it ended with {outcome.detail.rpartition(chr(10))[2][:200]!r}"


def _last_words(outcome: Outcome) -> str:
    """What was read and each side's answer, without the compiler's logs around them."""
    found = re.findall(rf"(?m)^(?:.*\neager: .*\n)?{LAST_LINE}.*", outcome.detail)
    return str(found[-1])[: limits.MESSAGE_CHARACTERS] if found else ""
