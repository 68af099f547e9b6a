"""`pytest --gradharness-watch`: what the tests compile is checked as they call it."""

import contextlib
import io
import json
import os
import signal
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from gradharness.core import conventions, limits
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.core.result import fields_of
from gradharness.core.watch_log import Orders
from gradharness.watch import hooks


def start(config: pytest.Config) -> None:
    """Before any conftest is imported, since one may compile."""
    # A process of xdist's records into the folder of the one that started it.
    if not (os.environ.get("PYTEST_XDIST_WORKER") and os.environ.get(conventions.WATCH_VARIABLE)):
        config.pluginmanager.register(_Check(config), "gradharness-watch")
    hooks.install()


class _Check:
    def __init__(self, config: pytest.Config) -> None:
        from gradharness.app import pytest_cases, watch

        option, self._summary = config.known_args_namespace, io.StringIO()
        try:
            if (narrow := option.gradharness_narrow) is not None and narrow < 0:
                raise InputError(f"--gradharness-narrow must be 0 or more, not {narrow}")
            self._request = replace(
                pytest_cases.requested(option),
                runners=(),
                devices=(),
                out=Path(option.gradharness_out).resolve(),
                watched=("-m", "pytest"),
                narrow=limits.NARROWING_RUNS if narrow is None else narrow,
                keep_data=option.gradharness_keep_data,
            )
            self._expected = watch.expectations(self._request)
        except InputError as error:
            raise pytest.UsageError(f"--gradharness-watch: {error}") from error
        self._scratch = tempfile.TemporaryDirectory(prefix="gradharness-")
        orders = Orders(
            self._scratch.name, saves=bool(self._request.narrow or self._request.keep_data)
        )
        os.environ[conventions.WATCH_VARIABLE] = json.dumps(orders, default=fields_of)
        config.add_cleanup(self._scratch.cleanup)

    # After xdist has ended its processes.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from gradharness.app import watch

        if session.config.option.collectonly:
            return
        request: Request = replace(self._request, watched_status=int(session.exitstatus))
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with contextlib.redirect_stdout(self._summary):
                session.exitstatus = watch.report(request, self._expected, Path(self._scratch.name))
        except (InputError, OSError) as error:
            self._summary.write(f"Error: {error}\n")
            session.exitstatus = session.exitstatus or 2
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if text := self._summary.getvalue():
            terminalreporter.section("gradharness")
            terminalreporter.write(text)
