"""What `--fuzz` has learnt, which a later run can start from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from gradharness.core import limits
from gradharness.core.errors import InputError
from gradharness.grammar.printer import to_source
from gradharness.grammar.tree import decode
from gradharness.store.textfile import read_text

NAME = "corpus.json"


@dataclass(frozen=True)
class MetFault:
    # What all the programs that showed it have in common.
    words: tuple[str, ...]
    # How many programs showed it, and how many had those words.
    shown: int
    had: int


@dataclass(frozen=True)
class Corpus:
    format: Literal[1] = 1
    # By the id of each finding.
    faults: dict[str, MetFault] = field(default_factory=dict)
    # The kinds of ATen call that programs have made, and the latest programs to make a new one.
    signatures: tuple[int, ...] = ()
    programs: tuple[str, ...] = ()


def united(corpora: list[Corpus]) -> Corpus:
    """Shards start from the same counts, so the largest stands, and not their sum."""
    faults = sorted((item for c in corpora for item in c.faults.items()), key=lambda i: i[1].shown)
    programs = tuple(dict.fromkeys(program for each in corpora for program in each.programs))
    return Corpus(
        faults=dict(sorted(dict(faults).items())),
        signatures=tuple(sorted({signature for each in corpora for signature in each.signatures})),
        programs=programs[-limits.CORPUS_PROGRAMS :],
    )


def load(path: Path) -> Corpus:
    file = path / NAME if path.is_dir() else path
    try:
        corpus = msgspec.json.decode(read_text(file, limits.CORPUS_BYTES), type=Corpus)
        for program in corpus.programs:
            to_source(decode(program))
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, StopIteration) as error:
        raise InputError(
            f"--corpus {file}: not the {NAME} of a run with --fuzz: {error}"
        ) from error
    return corpus


def encoded(corpus: Corpus) -> bytes:
    return msgspec.json.encode(corpus)
