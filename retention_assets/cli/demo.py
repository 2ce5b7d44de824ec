"""`retention demo`."""

import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer


def demo(
    ui: Annotated[
        bool, typer.Option("--ui", help="Serve the Dagster UI on the same data instead.")
    ] = False,
) -> None:
    """Play the whole story on a throwaway PostgreSQL, and clean up."""
    from retention_assets.demo.stage import throwaway_stage
    from retention_assets.demo.story import play
    from retention_assets.demo.ui import dagster_ui

    print("Starting a throwaway PostgreSQL and generating rows...", flush=True)
    with throwaway_stage() as stage:
        if not ui:
            play(stage, lambda text: print(text, flush=True))
            return
        with suppress(KeyboardInterrupt), dagster_ui(stage.postgres, stage.file) as served:
            print(f"The Dagster UI is at {served.url}/asset-groups")
            print(f"In another terminal, try: {sys.argv[0]} status --config {stage.file}")
            print("Ctrl-C stops it and removes everything.", flush=True)
            threading.Event().wait()
