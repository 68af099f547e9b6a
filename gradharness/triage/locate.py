"""Narrows a finding in a user's code to a submodule and a line, by experiment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradharness.collect import case_source
from gradharness.core import limits
from gradharness.core.case import Case, FileCase, LiveCase, SourceCase
from gradharness.core.finding import Finding, Location, Smaller
from gradharness.core.result import COMPARED, IN_EAGER, Outcome, Status, Symptom
from gradharness.core.survey import Line, ModuleCall, Survey
from gradharness.execute.engine import Engine
from gradharness.triage import experiments, symptoms


def can_be_narrowed(finding: Finding) -> bool:
    """Only a user's own code is; and not a hang, where each step would wait out the limit."""
    is_slow = finding.symptom.aspect == "timeout" or finding.symptom.kind == IN_EAGER
    return finding.witness.is_users and not is_slow


def narrowed(engine: Engine, finding: Finding, folder: str) -> Finding:
    """`folder` is the run's working directory, from which files are named."""
    return replace(finding, location=_Search(engine, finding, folder).location())


def standing_alone(engine: Engine, finding: Finding) -> Finding:
    """With the whole of its witness written out as a file, if that still shows the fault."""
    return replace(finding, location=Location(smaller=_Search(engine, finding, "").whole_alone()))


class _Search:
    def __init__(self, engine: Engine, finding: Finding, folder: str) -> None:
        self._engine, self._evaluate = engine, engine.evaluate
        self._finding, self._folder = finding, folder
        self._whole = Smaller(finding.witness, finding.outcome, finding.mismatch)
        self._tried: dict[ModuleCall, Smaller | None] = {}

    def location(self) -> Location:
        survey = self._survey(self._whole.witness)
        has_history = bool(self._whole.outcome.replay.history)
        part = None if has_history else self._smallest(survey.parts)
        shown = (part and self._tried[part]) or self._whole
        survey = self._survey(shown.witness) if part else survey
        found = Location(smaller=None if has_history else self._repro(shown, survey))
        if part:
            found = replace(found, module=part.name.removeprefix("fn."), cls=part.cls)
        line, what = self._context(shown, survey)
        if line is None and not has_history:
            line, what = self._operation(shown, survey.statements), "operation"
        if line is None and part:
            line, what = part.called_from, "call"
        if line is None:
            return found
        source = f"{line.file_from(self._folder)}:{line.number}"
        return replace(found, source=source, what=what, excerpt=line.excerpt)

    def whole_alone(self) -> Smaller | None:
        return self._repro(self._whole, self._survey(self._whole.witness))

    def _smallest(self, parts: Sequence[ModuleCall]) -> ModuleCall | None:
        """The innermost submodule that shows the fault by itself.

        One of each class is tried first, from the smallest up, since those are quick to compile.
        """
        best = next(filter(self._shows_alone, self._representatives(parts)), None)
        while True:
            above = parts.index(best) if best else None
            inner = sorted((part for part in parts if part.parent == above), key=self._is_elsewhere)
            if (found := next(filter(self._shows_alone, inner), None)) is None:
                # A step that calls its own module has no part in that.
                return best if best and best.name != "fn" else None
            best = found

    def _representatives(self, parts: Sequence[ModuleCall]) -> list[ModuleCall]:
        sizes = Counter(above for part in parts for above in _ancestors(part, parts))
        first: dict[object, tuple[int, int]] = {}
        for at, part in sorted(enumerate(parts), key=lambda item: self._is_elsewhere(item[1])):
            first.setdefault((part.cls, part.modes[-1][1], sizes[at]), (sizes[at], at))
        # Half of the steps are left for a fault that only one instance of a class has.
        return [parts[at] for _, at in sorted(first.values())][: limits.NARROWED_MODULES // 2]

    def _is_elsewhere(self, part: ModuleCall) -> bool:
        return not any(m.where.startswith(f"{part.name}.") for m in self._whole.outcome.mismatches)

    def _shows_alone(self, part: ModuleCall) -> bool:
        if part not in self._tried and len(self._tried) < limits.NARROWED_MODULES:
            calls = self._whole.outcome.replay.calls
            self._tried[part] = self._shown(experiments.focused(_case_of(self._whole), calls, part))
        return bool(self._tried.get(part))

    def _context(self, shown: Smaller, survey: Survey) -> tuple[Line | None, str]:
        """The line and the name of the first context without which the fault is gone."""

        def symptoms_there(outcome: Outcome) -> set[Symptom]:
            return {m.symptom for m in outcome.mismatches if m.where == shown.mismatch.where}

        # These may stay. A new one is the same fault in another form.
        others = symptoms_there(shown.outcome) - {shown.mismatch.symptom}
        for line, name in survey.contexts[: limits.NARROWED_CONTEXTS]:
            without = experiments.without_context(_case_of(shown), line)
            outcome = self._evaluate(without, self._finding.target)
            # Code that needs its context, and raises without it, has only stopped running.
            runs = outcome.status in COMPARED and outcome.eager_error == shown.outcome.eager_error
            if runs and symptoms_there(outcome) <= others:
                return line, name
        return None, ""

    def _operation(self, shown: Smaller, statements: Sequence[Line]) -> Line | None:
        """The statement that ends the shortest start of the call in which the sides differ."""
        if len({(line.file, line.number) for line in statements}) < 2:
            return next(iter(statements), None)
        agrees, differs = 0, len(statements) + 1
        while differs - agrees > 1:
            count = (agrees + differs) // 2
            case = experiments.cut_short(_case_of(shown), statements, count)
            if self._shown(case):
                differs = count
            elif self._evaluate(case, self._finding.target).status in _RAN:
                agrees = count
            else:
                return None
        return statements[differs - 1] if differs <= len(statements) else None

    def _repro(self, shown: Smaller, survey: Survey) -> Smaller | None:
        """The case for the repro, if that is not the finding's own witness."""
        needs_gradharness = isinstance(shown.witness, LiveCase) or shown is not self._whole
        if survey.standalone and needs_gradharness:
            alone = FileCase(shown.witness.id, survey.standalone)
            if found := self._shown(case_source.with_calls(alone, shown.outcome.replay.calls)):
                return found
        # A larger one that stands alone is of more use than a part that needs the user's data.
        return self._finding.location.smaller or (None if shown is self._whole else shown)

    def _shown(self, case: Case) -> Smaller | None:
        """The case, if it shows the finding's symptom or one that explains that."""
        outcome, symptom = self._evaluate(case, self._finding.target), self._finding.symptom
        if outcome.eager_error and not self._whole.outcome.eager_error:
            return None
        present = [mismatch.symptom for mismatch in outcome.mismatches]
        for wanted in (
            *symptoms.causes(symptom, present),
            symptom,
            *symptoms.causes(symptom, present, upstream=True),
        ):
            if wanted in present:
                return Smaller(case, outcome, outcome.mismatches[present.index(wanted)])
        return None

    def _survey(self, case: Case) -> Survey:
        return experiments.survey(self._engine, case, self._finding.target)


# The start of a call may make no tensor that counts, or none in a graph.
_RAN = {Status.AGREE, Status.MISMATCH, Status.INCONCLUSIVE, Status.NOT_COMPILED}


def _case_of(shown: Smaller) -> SourceCase:
    assert isinstance(shown.witness, SourceCase)
    return shown.witness


def _ancestors(part: ModuleCall, parts: Sequence[ModuleCall]) -> Iterator[int]:
    while part.parent is not None:
        yield part.parent
        part = parts[part.parent]
