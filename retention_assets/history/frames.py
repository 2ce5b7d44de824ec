"""`read_archive`: a range of days as pandas frames, verified and with its revisions combined."""

from collections.abc import Iterator
from contextlib import closing
from datetime import date
from functools import cache, partial
from pathlib import Path

import pandas as pd

from retention_assets.config import Config
from retention_assets.config.file import as_config
from retention_assets.config.values import parse_day
from retention_assets.errors import ConfigError
from retention_assets.history.days import check_range, require_whole
from retention_assets.history.frame_keys import Entries, SeenKeys
from retention_assets.history.frame_values import parse_records, to_frame
from retention_assets.history.precedence import Ranked, winners_first
from retention_assets.history.reused_keys import ReusedKeys
from retention_assets.history.verify import ledger_entries
from retention_assets.ledger.days import Entry
from retention_assets.run.services import Services
from retention_assets.store.archive import SourceArchive


def read_archive(
    source: str,
    first_day: date | str,
    last_day: date | str,
    config: Config | str | Path | None = None,
    *,
    skip_damaged: bool = False,
    reused_keys: str = ReusedKeys.REFUSE,
) -> Iterator[pd.DataFrame]:
    """Each archived record of these days once, a block to a frame.

    It needs only the store, and has verified the whole range by the time it returns.
    `config` defaults to `$RETENTION_CONFIG`, else ./retention.yaml. It raises on reaching a purged
    record whose key went to another, unless `reused_keys` is "all" or "newest".
    """
    choice = ReusedKeys(reused_keys)
    try:
        first, last = parse_day(str(first_day)), parse_day(str(last_day))
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    with Services(as_config(config)) as services:
        days = list(check_range(services, source, first, last, {}, block_digests=True))
    if not days:
        raise ConfigError(f"The store has nothing for {source} from {first} to {last}.")
    require_whole(days, skip_damaged)
    entries = cache(partial(_entries, services.config, source))
    return _frames(services.archive(source), winners_first(days), choice, entries)


def _entries(config: Config, source: str) -> dict[date, Entry]:
    with Services(config) as services:
        return ledger_entries(services.ledger(source))


def _frames(
    archive: SourceArchive, plan: list[Ranked], choice: ReusedKeys, entries: Entries
) -> Iterator[pd.DataFrame]:
    definitions = [ranked.revision.manifest for ranked in reversed(plan)]
    columns = [column.name for each in definitions for column in each.tables[0].columns]
    children = [t.field for each in definitions for t in each.tables if t.parent_path == ""]
    names = list(dict.fromkeys(columns + children))
    filled = [ranked for ranked in plan if ranked.revision.manifest.record_count]
    with closing(SeenKeys(filled, choice, entries)) as seen:
        for ranked in filled:
            for block, lines in archive.read_blocks(ranked.revision):
                records = parse_records(lines, ranked.revision.manifest)
                if len(filled) > 1:
                    records = seen.admitted(ranked, block, records)
                if records:
                    yield to_frame(records, ranked.revision.manifest, names)
    if plan and not filled:  # so that `pandas.concat` has something to take
        yield to_frame([], definitions[-1], names)
