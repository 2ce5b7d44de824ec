"""`read_archive`: the history of a range of days, verified, as pandas frames."""

import logging
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import pandas as pd

from retention_assets.config import Config
from retention_assets.config.file import as_config
from retention_assets.config.values import parse_day
from retention_assets.errors import ConfigError
from retention_assets.history.frame_values import to_frame
from retention_assets.history.records import DayHistory, open_archive, read_history
from retention_assets.history.verified_range import verified_range
from retention_assets.store.archive import SourceArchive
from retention_assets.words import count

log = logging.getLogger(__name__)


def read_archive(
    source: str,
    first_day: date | str,
    last_day: date | str,
    config: Config | str | Path | None = None,
    *,
    skip_damaged: bool = False,
    reused_keys: str = "all",
) -> Iterator[pd.DataFrame]:
    """Each record of these days' history once, a block to a frame, oldest first.

    It needs only the store, and has verified the whole range by the time it returns.
    `config` defaults to `$RETENTION_CONFIG`, else ./retention.yaml. No record hides another with
    the same key, which is all that `reused_keys` can ask for.
    """
    if reused_keys not in ("all", "refuse"):
        raise ConfigError(
            f"reused_keys is {reused_keys!r}, but every record is read now, oldest first. Leave "
            'it out, and keep the newest of each key with drop_duplicates(KEY, keep="last").'
        )
    try:
        first, last = parse_day(str(first_day)), parse_day(str(last_day))
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    settings = as_config(config)
    archive = open_archive(settings, source)
    history = verified_range(archive, settings, first, last, {}, skip_damaged=skip_damaged)
    if not (history.days or history.losses or history.expired):
        raise ConfigError(f"The store has nothing for {source} from {first} to {last}.")
    if vanished := sum(day.vanished for day in history.days):
        records = count(vanished, "record")
        log.warning("%s: this includes %s that vanished without a purge.", source, records)
    return _frames(archive, history.days)


def _frames(archive: SourceArchive, days: list[DayHistory]) -> Iterator[pd.DataFrame]:
    definitions = [manifest for day in days for manifest in day.manifests]
    columns = [column.name for each in definitions for column in each.tables[0].columns]
    children = [t.field for each in definitions for t in each.tables if t.parent_path == ""]
    names = list(dict.fromkeys(columns + children))
    for day in days:
        for manifest, lines in read_history(archive, day):
            yield to_frame(lines, manifest, names)
    if days and not any(day.records for day in days):  # so that `pandas.concat` has something
        yield to_frame(b"", definitions[-1], names)
