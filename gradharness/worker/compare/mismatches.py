"""Asks every aspect what differs between the two sides of a call."""

from fnmatch import fnmatchcase

from gradharness.core.result import Mismatch
from gradharness.worker.compare.aspects import ASPECTS
from gradharness.worker.compare.difference import Difference
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe.side import Observation


def mismatches(pair: Pair) -> list[Mismatch]:
    reached = pair.reached
    for_inference = pair.references is not None and pair.references.for_inference
    return [
        _mismatch(pair.expected, aspect.name, found)
        for aspect in ASPECTS
        if aspect.compare and aspect.needs <= reached
        for found in aspect.compare(pair)
        if not pair.options.ignores(found.where)
        if not (for_inference and any(fnmatchcase(found.kind, p) for p in aspect.not_for_inference))
    ]


def _mismatch(call: Observation, aspect: str, found: Difference) -> Mismatch:
    shown = found._replace(expected=str(found.expected), actual=str(found.actual))
    return Mismatch(call.call, call.ambient, aspect, **shown._asdict())
