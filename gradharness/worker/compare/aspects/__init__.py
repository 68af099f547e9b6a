"""One record for each aspect: its comparison, what it accounts for, its severity and its repro.

The controller reads these too, so nothing here imports torch. A `Pair` does the tensor work.
"""

from collections.abc import Sequence

from gradharness.core.result import Mismatch, Symptom
from gradharness.worker.compare.aspects import call, results, variation
from gradharness.worker.compare.aspects.record import ASPECTS, Kind

__all__ = ["ASPECTS", "call", "kind_of", "results", "variation", "without_notes"]


def kind_of(symptom: Symptom) -> Kind:
    return ASPECTS[symptom.aspect].kind(symptom.kind)


def without_notes(found: Sequence[Mismatch]) -> tuple[list[Mismatch], list[Mismatch]]:
    """Of differences in a user's own code: those that count, and those that are only notes."""
    noted = [mismatch for mismatch in found if ASPECTS[mismatch.aspect].is_note]
    return [mismatch for mismatch in found if not ASPECTS[mismatch.aspect].is_note], noted
