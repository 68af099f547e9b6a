"""Reduction passes over the list of calls, of a program or a file."""

from collections.abc import Iterator
from dataclasses import replace

from gradharness.collect import case_source
from gradharness.core.case import AMBIENT_MODES, AUTOCAST, grad_mode
from gradharness.triage.witness import File, Reducible


def drop_call(code: Reducible) -> Iterator[Reducible]:
    """Never the last call, which is the one that shows the symptom."""
    if len(calls := code.calls) > 1:
        yield with_calls(code, calls[-1:])
        yield from (with_calls(code, calls[:at] + calls[at + 1 :]) for at in range(len(calls) - 1))


def plain_mode(code: Reducible) -> Iterator[Reducible]:
    """Makes one call with grad on in place of off, or without its autocast."""
    for at, mode in enumerate(code.calls):
        for plainer in AMBIENT_MODES[: AMBIENT_MODES.index(grad_mode(mode)) + (AUTOCAST in mode)]:
            yield with_calls(code, (*code.calls[:at], plainer, *code.calls[at + 1 :]))


def with_calls(code: Reducible, calls: tuple[str, ...]) -> Reducible:
    if isinstance(code, File) and calls != code.calls:
        return replace(code, case=case_source.with_calls(code.case, calls), calls=calls)
    return replace(code, calls=calls)
