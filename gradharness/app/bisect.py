"""`gradharness bisect`: says of one build whether it has a regression, for `git bisect run`."""

from dataclasses import replace
from enum import IntEnum
from pathlib import Path

from gradharness import gate
from gradharness.core.errors import InputError
from gradharness.core.request import Resources
from gradharness.core.result import Outcome, Result
from gradharness.core.text import printable
from gradharness.execute.engine import Engine
from gradharness.execute.environment import split_label
from gradharness.store import baseline_file
from gradharness.store.baseline import Baseline, differences
from gradharness.triage.fate import shown_again, would_have_shown


class Answer(IntEnum):
    """The exit statuses that git reads."""

    GOOD = 0
    BAD = 1
    CANNOT_TELL = 125


def bisect(file: Path, python: str) -> int:
    """`file` is a baseline of one result, the good build's, with that case as its one witness."""
    good = baseline_file.load(file)
    if len(good.findings) != 1 or len(good.results) != 1:
        raise InputError(f"{file}: not one of the files that `gradharness night` leaves in bisect/")
    (finding,) = good.findings
    split_label(python)  # a wrong path is no fault of the commit, and would have all skipped
    with Engine(Resources(jobs=1)) as engine:
        try:
            engine.add_environments([python])
            ((env, described),) = engine.environments.items()
            outcome = engine.evaluate_fresh(finding.witness, finding.target._replace(env=env))
        except InputError as error:
            print(printable(f"cannot tell: {error}"))
            return Answer.CANNOT_TELL
    found, versions = answer(good, outcome), described.versions
    word = found.name.lower().replace("_", " ")
    build = f"torch {versions['torch']} at {versions['commit']}"
    print(printable(f"{word}: {build} gives {outcome.status} ({outcome.detail})"))
    return found


def answer(good: Baseline, outcome: Outcome) -> Answer:
    """Only the place that got worse decides, since other faults come and go between two builds."""
    (finding,) = good.findings
    result = Result(finding.witness.id, finding.target, outcome)
    if (judged := gate.judge(good, finding.witness, result, "", spread=False)) is None:
        raise InputError(f"that file has no result for {finding.witness.id}")
    (sought,) = differences(replace(outcome, mismatches=(finding.mismatch,)))
    is_hidden = False
    for mismatch, now, how in zip(
        outcome.mismatches, differences(outcome), judged.worse, strict=True
    ):
        if now.site == sought.site and not how:
            return Answer.GOOD
        if now.site == sought.site and mismatch in shown_again(finding, outcome):
            return Answer.BAD
        is_hidden |= bool(how) and now.place == sought.place
    is_clear = would_have_shown(finding, outcome) and not is_hidden
    return Answer.GOOD if is_clear else Answer.CANNOT_TELL
