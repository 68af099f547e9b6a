"""Lets the runners of a case share its eager runs, which the controller keeps for them."""

import base64
import ctypes
import hashlib
import io
import pickle
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.case import GeneratedCase
from gradharness.worker.compare.references import Observer
from gradharness.worker.observe.side import Side, Transcript
from gradharness.worker.process.channel import Channel
from gradharness.worker.state.spill import Spilled


class EagerRuns:
    def __init__(self, given: Mapping[str, str] | None, channel: Channel) -> None:
        """With None, every run is made here and none is handed on."""
        self.made: dict[str, str] = {}
        self._given, self._channel = given, channel
        self._asked: Counter[str] = Counter()

    def observe(self, observer: Observer, side: Side) -> Transcript:
        if self._given is None or not (key := self._key(side)):
            return observer(side)
        if key in self._given:
            transcript: Transcript = pickle.loads(
                zlib.decompress(base64.b64decode(self._given[key]))
            )
            if transcript.replay.calls or transcript.replay.history:
                self._channel.announce(replay=transcript.replay)  # for a crash's repro
            return transcript
        transcript = observer(side)
        # At once, since the comparison edits what it is given.
        if text := _packed(transcript):
            self.made[key] = text
        return transcript

    def _key(self, side: Side) -> str:
        """Nothing for a run that cannot stand for another runner's."""
        is_generated = isinstance(side.case, GeneratedCase)
        # What a file compiles itself would follow the settings of the runner.
        if side.own_changes is not None or not (is_generated or side.uncompiled):
            return ""
        text = repr(vars(side) | {"case": None, "spill": None})
        self._asked[text] += 1
        # A second run is there to be set against the first. In a reused process it also shows
        # whether the compiler has left that fit.
        if side.case.shares_process and self._asked[text] > 1:
            return ""
        return hashlib.sha256(f"{text}{self._asked[text]}".encode()).hexdigest()[:16]


class _TooLarge(Exception):
    pass


class _Packer(pickle.Pickler):
    """torch's own way to pickle a tensor takes longer than a tiny program's whole run."""

    room = limits.SHARED_RUN_BYTES

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Spilled):
            raise _TooLarge
        if type(value) is not torch.Tensor or value.is_sparse or not value.numel():
            return NotImplemented
        self.room -= value.nbytes
        if self.room < 0:
            raise _TooLarge
        dense = value.contiguous()
        raw = bytearray(ctypes.string_at(dense.data_ptr(), dense.nbytes))
        return _tensor, (raw, dense.dtype, tuple(dense.shape))


def _tensor(raw: bytearray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(raw, dtype=dtype).view(shape)


def _packed(transcript: Transcript) -> str:
    try:
        _Packer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(transcript)
    except _TooLarge:
        return ""
    if file.tell() > limits.SHARED_RUN_BYTES:
        return ""
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()
