"""Brings a source's Parquet copy up to date. Nothing else in a run depends on how this ends."""

import logging
from collections.abc import Iterator
from datetime import date

from retention_assets.errors import RetentionError
from retention_assets.retries import retrying
from retention_assets.run.outcomes import Failed, Outcome
from retention_assets.run.services import Services
from retention_assets.store.lake import Copied

log = logging.getLogger(__name__)


def copy_to_parquet(
    services: Services, source: str, first: date | None, last: date | None, *, again: bool = False
) -> Iterator[Outcome]:
    """Faults come as `Failed`. With `again`, days that are up to date are written too."""
    # DuckDB and pyarrow are slow to import, and most installations keep no copy.
    from retention_assets.history.parquet import update_parquet

    def failed(day: date | None, error: RetentionError) -> Failed:
        log.error("%s: no Parquet copy. %s", f"{source} {day}" if day else source, error)
        return Failed(source, day, "parquet", error)

    def progress(day: date, done: int, total: int) -> None:
        services.progress(source, day, "parquet", done, total)

    try:
        archive, lake = services.archive(source), services.lake(source)
        for attempt in retrying(services.config.limits, source):
            with attempt:
                for done in update_parquet(
                    archive, lake, first, last, again=again, progress=progress
                ):
                    if not isinstance(done, Copied):
                        yield failed(done.day, done.error)
                    elif done.problem:
                        yield failed(done.day, RetentionError(done.problem))
                    else:
                        yield done
    except RetentionError as error:
        yield failed(first if first == last else None, error)
