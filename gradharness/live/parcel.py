"""The names by which run folders of journal format 2 refer to `unpack.py`. They must stay."""

from gradharness.live.unpack import Payload as Parcel
from gradharness.live.unpack import unpack

__all__ = ["Parcel", "unpack"]
