"""Keeps the copies of large tensors in a file, so that a real model is in memory only once.

Each side of a comparison records the state and the gradients after every call. The sides run one
after another and append to one nameless file, which goes when its last process does.
"""

import ctypes
import mmap
import os
import struct
import weakref
import zlib
from dataclasses import dataclass

import torch

from gradharness.core import limits

_SMALLEST_BYTES = 256 * limits.KIB
_SAMPLES = 4096
# Before each tensor, on a page of its own: its size, and a checksum of a sample of it.
_HEADER = struct.Struct("qq")
_PAGE = mmap.ALLOCATIONGRANULARITY

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


@dataclass(frozen=True)
class Spilled:
    """Where a tensor's numbers lie. Two that are equal hold the same numbers."""

    descriptor: int
    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    def load(self) -> torch.Tensor:
        size = torch.Size(self.shape).numel() * self.dtype.itemsize
        return _mapped(self.descriptor, self.offset, size).view(self.dtype).view(self.shape)


class Spill:
    def __init__(self, descriptor: int | None) -> None:
        """With no file, every copy stays in memory."""
        self._descriptor = descriptor
        self._offsets: dict[tuple[int, int], list[int]] = {}
        self._end = 0
        while descriptor is not None and (header := os.pread(descriptor, _HEADER.size, self._end)):
            self._note(_HEADER.unpack(header))

    def takes(self, data: torch.Tensor) -> bool:
        return self._descriptor is not None and data.nbytes >= _SMALLEST_BYTES

    def keep(self, data: torch.Tensor) -> torch.Tensor | Spilled:
        """A copy of a dense tensor. Numbers that any side has stored are not stored again."""
        if self._descriptor is None or not self.takes(data):
            return data.to("cpu", copy=True)
        raw = data.cpu().contiguous().view(-1).view(torch.uint8)
        # An odd step, so that the sample takes in every byte of a number.
        sample = raw[:: len(raw) // _SAMPLES | 1].contiguous()
        key = len(raw), zlib.crc32(_buffer(sample))
        offset = self._find(self._descriptor, key, raw)
        if offset is None:
            _write(self._descriptor, memoryview(_HEADER.pack(*key)), self._end)
            offset = self._note(key)
            _write(self._descriptor, _buffer(raw), offset)
        return Spilled(self._descriptor, offset, data.dtype, tuple(data.shape))

    def _find(self, descriptor: int, key: tuple[int, int], raw: torch.Tensor) -> int | None:
        # Compared in words where it can be, which is several times faster than in bytes.
        unit = torch.uint8 if len(raw) % 8 or raw.storage_offset() % 8 else torch.int64
        for offset in self._offsets.get(key, ()):
            if torch.equal(_mapped(descriptor, offset, len(raw)).view(unit), raw.view(unit)):
                return offset
        return None

    def _note(self, key: tuple[int, int]) -> int:
        offset = self._end + _PAGE
        self._offsets.setdefault(key, []).append(offset)
        self._end = offset + -(-key[0] // _PAGE) * _PAGE
        return offset


def release_pages() -> None:
    """The loaded copies, which nothing writes to, leave memory until they are next read."""
    for pages in _mappings:
        pages.madvise(mmap.MADV_DONTNEED)


def _mapped(descriptor: int, offset: int, size: int) -> torch.Tensor:
    pages = mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY, offset=offset)
    _mappings.add(pages)
    return torch.frombuffer(pages, dtype=torch.uint8)


def _buffer(raw: torch.Tensor) -> memoryview:
    """The tensor's own memory. A tensor has no buffer interface, and numpy may be absent."""
    return memoryview((ctypes.c_char * len(raw)).from_address(raw.data_ptr()))


def _write(descriptor: int, data: memoryview, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)
