"""What a witness shows of its fault: whether the compiler warned, who is hit, and why."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from gradharness.core import limits, runner_names
from gradharness.core.finding import Finding, Label
from gradharness.core.result import IN_EAGER, Outcome
from gradharness.core.task import Compare
from gradharness.execute.engine import Engine
from gradharness.triage.fate import Fate, fate


def is_wanted(finding: Finding) -> bool:
    return finding.fails_run and finding.known.label is Label.UNKNOWN


def as_heard(finding: Finding) -> Finding:
    """With whether its witness warned. A worker that died has said nothing of that."""
    if (remarks := finding.outcome.remarks) is None:
        return finding
    return replace(finding, diagnosis=replace(finding.diagnosis, warned=bool(remarks.warnings)))


def diagnose(engine: Engine, finding: Finding, asked: Sequence[str] = ()) -> Finding:
    """`finding.outcome` must be what the witness gives in this engine."""
    # Each step would wait for the whole timeout, or would not reach a compiler.
    if finding.symptom.aspect == "timeout" or finding.symptom.kind == IN_EAGER:
        return finding
    torch = engine.environments[finding.target.env].versions["torch"]
    # Of a narrowed model only the part that shows the fault is run, as in its repro.
    small = finding.smallest
    found = replace(
        finding.diagnosis,
        hits=_hits(engine, small, asked),
        goes_away_with=_sweep(engine, small),
        tried_on=torch.partition("+")[0],
        stored=False,
    )
    return replace(finding, diagnosis=found)


def built_on(runner: str, asked: Sequence[str] = ()) -> list[str]:
    """The runners that can inherit its faults. On any other, the same symptom is another fault."""
    variants = "".join(runner.partition("+")[1:])
    plain = runner_names.defaults()
    offered = {variant.name for variant in runner_names.variants(runner)}
    alike = (
        name + variants
        for name in plain
        if offered <= {variant.name for variant in runner_names.spec(name).variants}
    )
    return [
        name
        for name in dict.fromkeys([*alike, *asked])
        if runner in (*runner_names.bases(name), runner_names.spec(name).shares_executor_with)
    ]


def _hits(engine: Engine, finding: Finding, asked: Sequence[str]) -> tuple[str, ...]:
    def shows_on(runner: str) -> bool:
        outcome = engine.evaluate(finding.witness, finding.target._replace(runner=runner))
        return any(mismatch.symptom == finding.symptom for mismatch in outcome.mismatches)

    return tuple(filter(shows_on, built_on(finding.target.runner, asked)))


def _sweep(engine: Engine, finding: Finding) -> str:
    """All settings are turned off at once, and a group is halved unless the fault outlives it.

    So a fault that no setting removes takes one run. A group that breaks the compiler is halved
    too, since the setting that is sought may lie beside the one that broke it.
    """
    settings = engine.pool.readiness(finding.target).settings
    groups = deque([tuple(settings)] * bool(settings))
    for _ in range(limits.SWEEP_STEPS):
        if not groups:
            break
        group = groups.popleft()
        # Fresh, since a setting may leave its mark in a cache that the next case would read.
        outcome = engine.run(Compare(finding.witness, group), finding.target, fresh=True)
        if (found := fate(finding, outcome)) is Fate.PRESENT:
            continue
        if len(group) > 1:
            groups.extendleft([group[len(group) // 2 :], group[: len(group) // 2]])
        elif found is Fate.FIXED and not _compiles_less(finding.outcome, outcome):
            return f"{group[0]} = False"
    return ""


def _compiles_less(before: Outcome, after: Outcome) -> bool:
    """Whether it breaks the graph more often, and so may only have left the fault to eager."""
    breaks = [outcome.remarks.graph_breaks if outcome.remarks else 0 for outcome in (before, after)]
    return breaks[1] > breaks[0]
