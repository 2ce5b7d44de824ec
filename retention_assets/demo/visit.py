"""`retention demo --ui`: an installation that has run for a while, for a visitor to look round."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from retention_assets.admin.holds import add_hold
from retention_assets.demo.story import Installation, throwaway_installation
from retention_assets.demo.ui import DagsterUi, dagster_ui
from retention_assets.graph.in_process import run_in_process
from retention_assets.run.catch_up import Request
from retention_assets.run.outcomes import Failed, Outcome
from retention_assets.run.services import Services

_DAYS = 12
_KEEP_DAYS = 4
_MISSED_NIGHTS = 2
_ROWS_A_DAY = 5_000
_HELD = 2


@contextmanager
def visited_installation() -> Iterator[tuple[Installation, DagsterUi]]:
    """Its history is made by real runs. The last nights are left for the visitor to backfill."""
    with (
        throwaway_installation(_DAYS, _ROWS_A_DAY, _KEEP_DAYS) as demo,
        dagster_ui(demo.postgres, demo.file) as ui,
    ):
        with Services(demo.config) as services:
            add_hold(services, "audit", demo.days[_HELD], demo.days[_HELD], "legal case 2291")
        _run(demo, ui, Request(last=_last_archived(demo), purge=False))
        _run(demo, ui, Request(last=demo.days[-1 - _MISSED_NIGHTS - _KEEP_DAYS]))
        # A Dagster run leaves SIGTERM set as SIGINT is, which a script's `&` has set to ignore.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield demo, ui


def tour(demo: Installation, ui: DagsterUi, command: str) -> str:
    groups = ",".join(f"global@global:retention_{source}" for source in demo.config.sources)
    return f"""
The Dagster UI is at {ui.url}/asset-groups?expanded={groups}

Purging is on, and {_KEEP_DAYS} days are kept online. Things to try:
- The schedule is off, and the days after {_last_archived(demo)} were missed. Materialize them, or
  launch the job retention_catch_up.
- audit {demo.days[_HELD]} is on hold. The job retention_release lets it go.
- integration {demo.days[0]} is purged but for its pending rows, so a check warns.
- Edit {demo.file}, and press "Reload definitions".
- In another terminal: {command} status --config {demo.file}

Ctrl-C stops it and removes everything."""


def _last_archived(demo: Installation) -> date:
    return demo.days[-1 - _MISSED_NIGHTS]


def _run(demo: Installation, ui: DagsterUi, request: Request) -> None:
    def require_success(outcome: Outcome) -> None:
        if isinstance(outcome, Failed):
            raise outcome.error

    run_in_process(
        str(ui.home), demo.config, request, on_outcome=require_success, progress=lambda *_: None
    )
