"""The table in which each kind of record is kept: constructs, runners, variants and aspects."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar


class Named(Protocol):
    @property
    def name(self) -> str: ...


Record = TypeVar("Record", bound=Named)


class Registry(Generic[Record]):
    """Records by name, in the order in which they were added."""

    def __init__(self, *records: Record) -> None:
        self._records: dict[str, Record] = {}
        self._ranks: dict[str, int] = {}
        self.add(*records)

    def add(self, *records: Record) -> None:
        for record in records:
            if record.name in self._records:
                raise ValueError(f"two records are called {record.name!r}")
            self._ranks[record.name] = len(self._records)
            self._records[record.name] = record

    def rank(self, name: str) -> int:
        return self._ranks[name]

    @property
    def names(self) -> list[str]:
        return list(self._records)

    def __getitem__(self, name: str) -> Record:
        return self._records[name]

    def __contains__(self, name: object) -> bool:
        return name in self._records

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records.values())
