"""Runs one side of a case, eager or compiled."""

import contextlib

import torch._inductor.config

from gradharness.core.result import Draws
from gradharness.worker.observe.calls import Calls
from gradharness.worker.observe.history import HistoryCalls
from gradharness.worker.observe.session import Announce, Session
from gradharness.worker.observe.side import Side, Transcript, Unfit
from gradharness.worker.observe.uncompiled import uncompiled
from gradharness.worker.observe.widening import default_dtype_kept
from gradharness.worker.setup import distributed, remarks, switches
from gradharness.worker.state.snapshot import Observers


def observe(side: Side, observers: Observers, announce: Announce) -> Transcript:
    """`announce` tells the controller what is about to run, in case the process never returns."""
    announce(runner=side.runner, call=0, ambient="grad")
    with default_dtype_kept(), contextlib.ExitStack() as stack:
        used = stack.enter_context(uncompiled()) if side.uncompiled else []
        is_bare = side.bare or side.measures_rounding
        stack.enter_context(distributed.scope(side.device, is_bare, side.case.source))
        session = Session(side, observers, announce)
        stack.enter_context(session.loaded.configured())
        stack.enter_context(switches.turned_off(side.turned_off))
        if side.draws in (Draws.EAGERS, Draws.PINNED):
            stack.enter_context(torch._inductor.config.patch(fallback_random=True))
        listener = stack.enter_context(remarks.listening()) if side.listens else None
        observations, replay = (HistoryCalls if session.loaded.history_name else Calls)(
            session
        ).run()
        if session.full_gpu:  # on either side, it would show as a difference between the two
            raise Unfit(session.full_gpu)
        is_distributed = distributed.is_in_use()
        survey = session.surveyor.survey() if session.surveyor else None
    options, heard = session.loaded.options.portable(), listener.remarks if listener else None
    graphs = session.compiled and side.case.shares_process and session.compiled.graphs
    digests = tuple(dict.fromkeys(graphs.digests)) if graphs else None
    observations = [] if survey else observations
    return Transcript(
        options, observations, replay, bool(used), heard, survey, is_distributed, digests
    )
