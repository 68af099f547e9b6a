"""One record for each aspect: its comparison, what it accounts for, its severity and its repro.

The controller reads these too, so nothing here imports torch. A `Pair` does the tensor work.
"""

from gradharness.core.result import Symptom
from gradharness.worker.compare.aspects import call, results, variation
from gradharness.worker.compare.aspects.record import ASPECTS, Kind

__all__ = ["ASPECTS", "call", "kind_of", "results", "variation"]


def kind_of(symptom: Symptom) -> Kind:
    return ASPECTS[symptom.aspect].kind(symptom.kind)
