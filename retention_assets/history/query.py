"""`query`: SQL over the history. It needs only the store, and verifies what it reads."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection

from retention_assets.config import Config
from retention_assets.config.file import as_config
from retention_assets.config.values import parse_day
from retention_assets.days import last_complete_day, require_range
from retention_assets.errors import ConfigError
from retention_assets.history import output as outputs
from retention_assets.history.column_types import Type, turned_to_text
from retention_assets.history.engine import DEFAULT_MEMORY, NothingArchived, Table, execute
from retention_assets.history.records import open_archive, range_history
from retention_assets.history.tables import Coverage, stored_types, table_of
from retention_assets.words import printable

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    frame: pd.DataFrame | None
    """None if the rows went to a file."""
    rows: int
    coverage: dict[str, Coverage]
    """For each source that the query names."""
    warnings: list[str]


def query(
    sql: str,
    first_day: date | str | None = None,
    last_day: date | str | None = None,
    config: Config | str | Path | None = None,
    *,
    output: str | Path | None = None,
    memory: str = DEFAULT_MEMORY,
) -> Answer:
    """Runs DuckDB's SQL over the history, in which each source is a table of its name.

    The rows come back as a frame, or go to `output`: a .csv, .jsonl or .parquet file.
    `config` defaults to `$RETENTION_CONFIG`, else ./retention.yaml. Damage raises an error.
    """
    try:
        first, last = (parse_day(str(day)) if day else None for day in (first_day, last_day))
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    question = Question(sql, as_config(config), first, last, memory)
    if output is None:
        frame = question.ask(outputs.fetch_frame)
        return Answer(frame, len(frame), question.coverage, question.warnings)
    rows = question.write(Path(output))
    return Answer(None, rows, question.coverage, question.warnings)


@dataclass
class Question:
    sql: str
    config: Config
    first: date | None = None
    last: date | None = None
    memory: str = DEFAULT_MEMORY
    progress: Callable[[str, int, int], None] = lambda *_: None
    """Told the source and day being read, the records read so far, and their total."""
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    coverage: dict[str, Coverage] = field(init=False, default_factory=dict)
    warnings: list[str] = field(init=False, default_factory=list)
    _loaded: dict[str, tuple[Table, list[Type]]] = field(init=False, default_factory=dict)

    def ask[Result](
        self, consume: Callable[[DuckDBPyConnection], Result], folder: Path | None = None
    ) -> Result:
        require_range(self.first, self.last)
        try:
            self.sql.encode()
        except UnicodeEncodeError:
            raise ConfigError("The query is not valid UTF-8. Check the locale.") from None
        try:
            return execute(
                self.sql,
                self.config.sources,
                self._load,
                consume,
                zone=self.config.timezone,
                folder=folder,
                memory=self.memory,
            )
        finally:  # a column that became text also explains an error
            self.warnings = [text for source in self._loaded for text in self._warnings(source)]
            for text in self.warnings:
                log.warning("%s", text)

    def write(self, path: Path) -> int:
        """The file appears whole or not at all. Returns its number of rows."""
        writers = {
            ".csv": outputs.write_csv,
            ".jsonl": outputs.write_jsonl,
            ".parquet": self._write_parquet,
        }
        if not (writer := writers.get(path.suffix.lower())):
            raise ConfigError(f"Cannot tell the format of {path}. End it in {', '.join(writers)}.")
        with outputs.whole_or_nothing(path) as draft:
            return self.ask(lambda connection: writer(connection, draft), draft.parent)

    def _write_parquet(self, connection: DuckDBPyConnection, path: Path) -> int:
        row_bytes = sum(table.row_bytes for table, _ in self._loaded.values())
        return outputs.write_parquet(connection, path, row_bytes)

    def _load(self, source: str) -> Table:
        archive = replace(open_archive(self.config, source), clock=self.clock)
        found = range_history(archive, self.first, self.last)
        days = found.days
        if found.expired and not days:
            raise NothingArchived(
                f"The archive of {source} has expired for every day of this range."
            )
        if not days:
            raise NothingArchived(
                f"The store has nothing for {source} from {self.first or 'the start'} to "
                f"{self.last or 'today'}. `retention status` shows which days are archived."
            )
        first = self.first or self.config.first_day(source)
        last = self.last or last_complete_day(self.clock(), self.config.timezone)
        covered = self.coverage[source] = Coverage.of(source, days, first, last, found.expired)
        table = table_of(
            archive, days, lambda day, done: self.progress(f"{source} {day}", done, covered.records)
        )
        self._loaded[source] = table, stored_types(days)
        return table

    def _warnings(self, source: str) -> list[str]:
        table, stored = self._loaded[source]
        texts = {path for each in stored for path in turned_to_text(each, table.type)}
        return self.coverage[source].warnings + [
            f"{source}.{printable(path)} is text here, because no other type holds all its values "
            "exactly. Cast it before you sort or compare it, or narrow the range."
            for path in sorted(texts)
        ]
