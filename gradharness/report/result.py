"""What `check` and `load` return."""

from __future__ import annotations

import html
from functools import cached_property
from typing import TYPE_CHECKING

from gradharness.core.result import Status
from gradharness.report import advice
from gradharness.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

    from gradharness.report.tables import Tables

_SHOWN_ROWS = 20


class Report:
    """A run's four tables, with the columns of its CSV files. `print` says what to do about it."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def results(self) -> pd.DataFrame:
        """A row for each case, runner, device and environment."""
        return self._tables.results

    @property
    def calls(self) -> pd.DataFrame:
        """A row for each call of those."""
        return self._tables.calls

    @property
    def mismatches(self) -> pd.DataFrame:
        """A row for each difference."""
        return self._tables.mismatches

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each distinct fault."""
        return self._tables.findings

    @property
    def agrees(self) -> bool:
        """Whether the run is whole, and every status in it is `agree`.

        A history that only "all" asked for, and that does not fit or compiles nothing, is let off.
        """
        statuses = {result.outcome.status for result in self._run.answerable}
        return not self._run.shortfalls and statuses == {Status.AGREE}

    def __bool__(self) -> bool:
        """So that `assert check(...)` is a check that can fail."""
        return self.agrees

    def __repr__(self) -> str:
        return advice.message(self._run)

    def _repr_html_(self) -> str:
        results = self.results[["case", "runner", "device", "env", "status", "detail"]]
        parts = [
            f"<p><strong>{html.escape(advice.headline(self._run))}</strong></p>",
            results.to_html(index=False, max_rows=_SHOWN_ROWS),
        ]
        for number, (title, *lines) in enumerate(advice.findings(self._run)):
            body = html.escape("\n".join(lines))
            parts.append(
                f"<details{' open' * (number < 3)}><summary>{html.escape(title)}</summary>"
                f'<pre style="white-space: pre-wrap">{body}</pre></details>'
            )
        # The class keeps a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    @cached_property
    def _tables(self) -> Tables:
        from gradharness.report import tables

        return tables.build(self._run)
