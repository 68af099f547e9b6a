"""Finds the fault behind each mismatch, and makes one confirmed finding of each fault."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gradharness.collect import case_source
from gradharness.core.case import Case, Origin
from gradharness.core.finding import Finding, Member
from gradharness.core.result import IN_EAGER, Aspect, Mismatch, Outcome, Result, Symptom, Target
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import computes, decode, nodes
from gradharness.triage import symptoms, titles, trigger
from gradharness.triage.ladder import Evaluate, blame, ladder
from gradharness.triage.shrink import Lead, Roots, Shrinker

# Raise it with any change that gives an old fault another id. Baselines then rerun their witnesses.
ID_SCHEME = 1

_LOST = (Aspect.CRASH, Aspect.TIMEOUT)


@dataclass(frozen=True)
class Fault:
    """A cause: the case that shows it, in which call, with what symptom, and on which runner."""

    case: Case
    call: int
    symptom: Symptom
    target: Target
    # For a generated case, what it takes to show the fault.
    trigger: tuple[str, ...] | None = None

    @cached_property
    def id(self) -> str:
        cause = self.case.id if self.trigger is None else self.trigger
        identity = json.dumps([self.target.runner, str(self.symptom), cause])
        return "gh-" + hashlib.sha256(identity.encode()).hexdigest()[:10]

    @property
    def size(self) -> tuple[object, ...]:
        body = decode(self.case.program).body if self.case.program else ()
        source = self.case.source
        return not computes(body), len(list(nodes(body))), self.call, len(source), source

    def shown_by(self, outcome: Outcome) -> Mismatch | None:
        matching = (
            m for m in outcome.mismatches if (m.call, m.symptom) == (self.call, self.symptom)
        )
        return next(matching, None)


def faults_of(
    evaluate: Evaluate, case: Case, result: Result, known: Roots | None = None
) -> list[list[Fault]]:
    """For each of the result's mismatches, the faults behind it."""
    mismatches = result.outcome.mismatches
    seen = [
        Fault(case, found.call, found.symptom, blame(evaluate, case, result.target, found))
        for found in mismatches
    ]
    if case.origin is not Origin.GENERATED:
        return [[_as_generated(evaluate, _deepest(fault, seen), mismatches)] for fault in seen]
    roots = {fault: list(_shrunk(evaluate, fault, known)) for fault in dict.fromkeys(seen)}
    # Several roots are separate parts of the program, in order, and so are its outputs.
    turn: dict[Fault, int] = defaultdict(int)
    ordered = []
    for fault in seen:
        start = min(turn[fault], len(roots[fault]) - 1)
        turn[fault] += 1
        ordered.append(roots[fault][start:] + roots[fault][:start])
    return ordered


def confirm(
    evaluate: Evaluate, fresh: Evaluate, fault: Fault, members: list[tuple[Member, Symptom]]
) -> Finding | None:
    """The finding, or None if the fault does not show in a fresh process."""
    size, fault = fault.size, _smallest(evaluate, fault)
    case, target = fault.case, fault.target
    # Crashes and hangs have been run in a fresh process already, and a hang is slow to repeat.
    outcome = (evaluate if fault.symptom.aspect in _LOST else fresh)(case, target)
    mismatch = fault.shown_by(outcome)
    if mismatch is None:
        return None
    calls = [call.ambient for call in outcome.calls] or ["grad"] * fault.call + [mismatch.ambient]
    if case.program:
        program = decode(case.program)
        title = titles.for_program(target.runner, mismatch, program)
        words = fault.trigger or ()
    else:
        title = titles.for_file(target.runner, mismatch, case.id)
        words = tuple(sorted(case_source.words(case).union(trigger.of_calls(calls))))
    below = [(base.runner, str(evaluate(case, base).status)) for base in ladder(target)[:-1]]
    return Finding(
        id=fault.id,
        title=title,
        target=target,
        symptom=fault.symptom,
        trigger=words,
        severity=symptoms.severity([fault.symptom, *(symptom for _, symptom in members)]),
        grad_related=_needs_a_context(evaluate, fault, len(calls)),
        witness=case,
        outcome=outcome,
        mismatch=mismatch,
        ladder=(*below, (target.runner, str(outcome.status))),
        members=tuple(sorted(member for member, _ in members)),
        size=size,
    )


def _needs_a_context(evaluate: Evaluate, fault: Fault, calls: int) -> bool:
    if fault.symptom.kind == IN_EAGER:
        return False
    if fault.case.program:
        control = to_case(trigger.without_contexts(decode(fault.case.program)))
    elif case_source.may_import_contexts(fault.case):
        return True
    else:
        control = case_source.without_contexts(fault.case, calls)
    return not fault.shown_by(evaluate(control, fault.target))


def _lead(fault: Fault) -> Lead:
    return Lead(decode(fault.case.program), fault.call, fault.symptom, fault.target)


def _shrunk(evaluate: Evaluate, fault: Fault, known: Roots | None = None) -> Iterator[Fault]:
    shrinker = Shrinker(evaluate, known=known)
    for root in shrinker.roots(_lead(fault)):
        words = trigger.of_program(shrinker.barest(root).program)
        yield Fault(to_case(root.program), root.call, root.symptom, root.target, words)


def _as_generated(evaluate: Evaluate, fault: Fault, mismatches: Sequence[Mismatch]) -> Fault:
    """A curated case shows one fault, so a tiny program of the same parts can stand for it.

    Otherwise each suite would report that fault twice. A user's case keeps its own finding.
    """
    if fault.case.origin is Origin.CURATED:
        ambient = next(mismatch.ambient for mismatch in mismatches if mismatch.call == fault.call)
        for program in trigger.programs_from(case_source.words(fault.case), ambient):
            case = to_case(program)
            shown = [mismatch.symptom for mismatch in evaluate(case, fault.target).mismatches]
            for symptom in (fault.symptom, *symptoms.causes(fault.symptom, shown)):
                if symptom in shown:
                    return next(_shrunk(evaluate, Fault(case, 0, symptom, fault.target)))
    return fault


def _deepest(fault: Fault, seen: list[Fault]) -> Fault:
    """In a file, which cannot be shrunk, a symptom folds into a cause seen in the same call."""
    while True:
        # State that one call left wrong makes the later calls wrong too.
        present = [
            other
            for other in seen
            if other.call == fault.call
            or (other.call < fault.call and other.symptom.aspect is Aspect.MUTATION)
        ]
        causes = symptoms.causes(fault.symptom, (other.symptom for other in present))
        if not causes:
            return fault
        fault = next(other for other in present if other.symptom == causes[0])


def _smallest(evaluate: Evaluate, fault: Fault) -> Fault:
    if fault.case.program:
        lead = Shrinker(evaluate).without_spare_outputs(_lead(fault))
        return replace(fault, case=to_case(lead.program))
    if fault.symptom.aspect in _LOST:
        return fault
    made = evaluate(fault.case, fault.target).calls
    calls = [call.ambient for call in made]
    if len(made) <= fault.call or made[fault.call].call != fault.call:  # a broken build left gaps
        return fault
    for fewer in (calls[fault.call : fault.call + 1], calls[: fault.call + 1]):
        if fewer != calls:
            case = case_source.with_calls(fault.case, fewer)
            candidate = replace(fault, case=case, call=len(fewer) - 1)
            if candidate.shown_by(evaluate(case, fault.target)):
                return candidate
    return fault
