"""Gives a narrowed finding the known entry of its tiny twin, and tries that entry's workaround."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradharness.collect import case_source
from gradharness.collect.rewriting import Source
from gradharness.core.case import Case, grad_mode
from gradharness.core.finding import Finding, State
from gradharness.core.result import COMPARED, Target
from gradharness.execute.engine import Engine
from gradharness.grammar import trigger
from gradharness.grammar.constructs import CONTEXTS
from gradharness.store.known import Entry
from gradharness.store.run import Run
from gradharness.triage import experiments, labels, symptoms, translate
from gradharness.triage.confirm import finding_of
from gradharness.triage.grouping import Grouping
from gradharness.triage.ladder import Evaluate
from gradharness.triage.locate import is_narrowed
from gradharness.triage.witness import Witness


def advise(
    engine: Engine, run: Run, findings: Sequence[Finding], entries: Sequence[Entry]
) -> list[Finding]:
    def advised(finding: Finding) -> Finding:
        return _tried(engine.evaluate, _as_its_twin(engine.evaluate, run, finding, entries))

    done = dict(engine.map(advised, [f for f in findings if f.present and is_narrowed(f)]))
    return [done.get(finding, finding) for finding in findings]


def recognise(
    engine: Engine, run: Run, findings: Sequence[Finding], entries: Sequence[Entry]
) -> list[Finding]:
    """For a fault that the grammar cannot spell, once the sweep has found its setting."""

    def recognised(finding: Finding) -> Finding:
        if finding.known.name or not is_narrowed(finding):
            return finding
        if (entry := labels.by_setting(finding, entries, run)) is None:
            return finding
        return _tried(engine.evaluate, replace(finding, known=entry.known, is_label_guessed=True))

    return list(map(recognised, findings))


def _tried(evaluate: Evaluate, finding: Finding) -> Finding:
    if not finding.known.workaround:
        return finding
    tried = _try_workaround(evaluate, finding)
    return replace(finding, location=replace(finding.location, tried=tried))


def _as_its_twin(
    evaluate: Evaluate, run: Run, finding: Finding, entries: Sequence[Entry]
) -> Finding:
    """A match by the words in a model is a guess, and a twin that shows the same is better."""
    built_in = [e for e in entries if e.is_built_in and e.runner == finding.target.runner]
    # An entry of the user's, or one that names this very case, is no guess.
    own = (e for e in entries if e.known == finding.known)
    if not built_in or any(not e.is_built_in or labels.names(e, finding.witness.id) for e in own):
        return finding
    if (witness := next((w for w in _near(evaluate, finding) if w.holds(evaluate)), None)) is None:
        return finding
    fault = next(Grouping(evaluate).shrunk(witness))
    if fault.target not in run.targets:
        return finding
    outcome = evaluate(fault.case, fault.target)
    twin = labels.labelled(finding_of(evaluate, fault, outcome, []), entries, run)
    if not twin.known.name or twin.state is State.REGRESSION:
        return finding
    location = replace(finding.location, twin=fault.case.source)
    # Only a context that the fault was seen to need ties the twin to the code that ran.
    is_guessed = not any(context.function == location.what for context in CONTEXTS)
    finding = replace(finding, known=twin.known, is_label_guessed=is_guessed)
    return replace(finding, diagnosis=twin.diagnosis, location=location)


def _near(evaluate: Evaluate, finding: Finding) -> Iterator[Witness]:
    """Tiny programs of the narrowed one's statements, which use the context that it was laid to."""
    small = finding.smallest
    modes = tuple(map(grad_mode, small.outcome.replay.calls[: small.mismatch.call + 1]))
    modes = modes or ("grad",)
    contexts = {c.name for c in CONTEXTS if c.function == finding.location.what}
    excerpt = "\n".join(text for _, text in finding.location.excerpt)
    words = {*contexts, *case_source.words(small.witness)}
    words |= {word for line in excerpt.split("\n") for word in case_source.words_in(line.strip())}
    said = translate.programs(Source(small.witness.source), modes)
    programs = dict.fromkeys([*said, *trigger.programs_from(words, modes[-1])])
    near = [
        Witness(program, len(program.calls) - 1, small.symptom, small.target)
        for program in programs
        if not contexts or contexts & set(trigger.of_program(program))
    ]
    yield from near
    for witness in near:
        shown = [mismatch.symptom for mismatch in witness.mismatches(evaluate)]
        causes = symptoms.causes(witness.symptom, shown, upstream=True)
        yield from (replace(witness, symptom=cause) for cause in causes)


def _try_workaround(evaluate: Evaluate, finding: Finding) -> str:
    if (changed := _with_workaround(evaluate, finding)) is None:
        return "It was not tried."
    outcome = evaluate(*changed)
    if outcome.status not in COMPARED:
        return f"It was tried, and did not work: the result is then {outcome.status}."
    if outcome.eager_error != finding.outcome.eager_error:
        return "It was tried, and did not work: eager then raises."
    others = {m.symptom for m in finding.outcome.mismatches} - {finding.symptom}
    if left := [m for m in outcome.mismatches if m.symptom not in others]:
        return f"It was tried, and did not work: {left[0].aspect} of {left[0].where} differs."
    return "It was tried, and worked" + (
        ", though other differences remain." if outcome.mismatches else "."
    )


def _with_workaround(evaluate: Evaluate, finding: Finding) -> tuple[Case, Target] | None:
    """The whole case with the change made. Only these wordings say exactly what to change."""
    text, case, target = finding.known.workaround, finding.witness, finding.target
    if found := re.match(r"Set (torch[\w.]+) = (.+?)\.(\s|$)", text):
        try:
            return experiments.configured(case, found[1], ast.literal_eval(found[2])), target
        except (ValueError, SyntaxError):
            return None
    if text.startswith("Export with strict=True"):
        return case, target._replace(runner="export_strict")
    swap = re.match(r"Use (no_grad|inference_mode) in place of (no_grad|inference_mode)\b", text)
    if swap or re.search(r"[Dd]etach the results of the block", text):
        wanted = swap[2] if swap else finding.location.what
        contexts = experiments.survey(evaluate, case, target).contexts
        if lines := [line for line, name in contexts if name == wanted]:
            edit = experiments.with_context(case, lines, swap[1]) if swap else None
            return edit or experiments.detached(case, lines), target
    return None
