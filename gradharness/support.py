"""What a repro or a saved case imports, if it needs gradharness. These names stay."""

from gradharness.live.focus import focus_on
from gradharness.live.recordings import Recording
from gradharness.live.unpack import load_objects
from gradharness.worker.observe.inductor_stream import InductorRandom

__all__ = ["InductorRandom", "Recording", "focus_on", "load_objects"]
