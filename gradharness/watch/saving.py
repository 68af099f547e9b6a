"""Writes a call that differed as a case, for workers to narrow once the program has ended."""

import os
import shutil
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gradharness.core.case import WatchedCase
from gradharness.core.options import Options
from gradharness.live.case import case_of
from gradharness.live.pack import pack
from gradharness.live.unpack import SUFFIX
from gradharness.watch.eager.objects import Untouchable
from gradharness.watch.eager.saved_call import SavedCall
from gradharness.watch.eager.surroundings import Surroundings
from gradharness.watch.eager.threads import stop

# A shorter argument is a setting, such as the name of an activation, and no key or path.
_SHORTEST_SECRET = 8


def save(
    saved: SavedCall, surroundings: Surroundings, tables: dict[str, Any], parent: Path
) -> WatchedCase:
    """`tables` are the case's options."""
    # At eight bytes a number, and leaving as much again for the program's own checkpoint.
    if shutil.disk_usage(parent).free < 16 * saved.elements:
        stop("the disk for temporary files has too little room")
    file = Path(tempfile.mkdtemp(dir=parent), "case.py")
    private = _from_outside() - {text for code in saved.code for text in _constants(code)}

    def cleaned(value: Any) -> Any:
        if type(value) is Untouchable:
            return None
        return (
            "" if type(value) is str and any(text in value for text in private) else NotImplemented
        )

    with saved.copy(replace=cleaned) as copy, surroundings.entered():
        fn, args, kwargs = copy.call
        options = Options.read(tables)
        inputs = types.SimpleNamespace(args=args, kwargs=kwargs)
        packed = pack(fn, inputs, file.with_suffix(SUFFIX), options, is_watched=True)
    case = case_of(packed, "A call of a watched program")
    return WatchedCase("", case.source, str(file), dependencies=case.dependencies, words=case.words)


def _from_outside() -> set[str]:
    """The program's arguments and environment, which a model's configuration may hold."""
    arguments = (
        word.partition("=")[2] or word for word in sys.argv[1:] if word[:1] != "-" or "=" in word
    )
    texts = {*arguments, *os.environ.values()}
    return {text for text in texts if len(text) >= _SHORTEST_SECRET}


def _constants(code: types.CodeType) -> Iterator[object]:
    waiting: list[object] = [code]
    while waiting:
        if isinstance(value := waiting.pop(), types.CodeType):
            waiting += (*value.co_consts, *value.co_names)
        elif isinstance(value, tuple | frozenset):
            waiting += value
        else:
            yield value
