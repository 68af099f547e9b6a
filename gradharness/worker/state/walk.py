"""Steps from an object to what it holds, naming each step."""

from __future__ import annotations

import contextlib
import keyword
import math
import types
import unicodedata
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


class Place(NamedTuple):
    """`name` is what people call it, as in `model.0.weight`; `access` is valid Python."""

    name: str
    access: str

    def item(self, key: object) -> Place:
        return Place(f"{self.name}[{spelled(key)}]", f"{self.access}[{spelled(key)}]")

    def attribute(self, name: str) -> Place:
        # Python's parser normalises the letters of a name.
        if (
            name.isidentifier()
            and not keyword.iskeyword(name)
            and unicodedata.is_normalized("NFKC", name)
        ):
            return Place(f"{self.name}.{name}", f"{self.access}.{name}")
        return Place(f"{self.name}.{name}", f"getattr({self.access}, {name!r})")


def spelled(value: object) -> str:
    """Its repr, which Python refuses to make of an integer with thousands of digits."""
    return hex(value) if isinstance(value, int) and value.bit_length() > 4096 else repr(value)


def is_container(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple | deque)


def children(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    """A container's items, or any other object's attributes."""
    if isinstance(value, Mapping):
        for index, (key, item) in enumerate(list(value.items())):
            access = f"list({place.access}.values())[{index}]"
            if type(key) in (str, int, bool, type(None)) or (
                type(key) is float and math.isfinite(key)
            ):
                yield place.item(key), item
            elif isinstance(key, str | int | float):  # its repr, as an enum's, is no Python
                yield place.item(key)._replace(access=access), item
            else:
                # An optimizer keys its state by tensor, whose repr would differ between runs.
                yield Place(f"{place.name}[#{index}]", access), item
    elif is_container(value):
        for index, item in enumerate(value):
            yield place.item(index), item
    else:
        for name, item in _attributes(value).items():
            yield place.attribute(str(name)), item


def _attributes(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    if isinstance(value, torch.nn.Module):
        plain = {name: item for name, item in found.items() if name not in _MODULE_INTERNALS}
        if isinstance(value, torch.nn.parallel.DistributedDataParallel):
            plain = {}  # its lists would give every parameter a second name
        registered = (value._parameters, value._buffers, value._modules)
        return {name: item for group in registered for name, item in group.items()} | plain
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):
                        found[name] = slot.__get__(value)
    return found
