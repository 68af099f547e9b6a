"""The steps that explain a finding, in their order. None changes its id."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradharness.core.finding import Finding
from gradharness.core.request import DIAGNOSIS, NARROWING
from gradharness.execute.engine import Engine
from gradharness.store.known import Entry
from gradharness.store.run import Run
from gradharness.triage import diagnose, labels, locate, remedy


def steps(
    engine: Engine, run: Run, finding: Finding, entries: Sequence[Entry]
) -> Iterator[Finding]:
    """Yields the finding after each step, so that what is done is kept if the rest cannot be."""
    asked = run.header.arguments
    narrows = NARROWING not in asked.skip and locate.can_be_narrowed(finding)
    yield finding
    if narrows:
        yield (finding := locate.narrowed(engine, finding, run.header.folder))
        yield (finding := remedy.labelled_as_its_twin(engine.evaluate, run, finding, entries))
    if DIAGNOSIS not in asked.skip and diagnose.is_wanted(finding):
        finding = diagnose.diagnose(engine, finding, asked.runners)
        if entry := labels.by_setting(finding, entries, run):
            finding = replace(finding, known=entry.known, is_label_guessed=True)
        yield finding
    if narrows:
        yield remedy.with_fix_tried(engine, finding, run.header.folder)
