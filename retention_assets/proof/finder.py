"""Finds a day's rows in a table with no time index. One scan serves all the days of a run.

No proof rests on it. A row that the scan missed is in no block, so it stays online, and a later run
finds the day changed. But a row that is archived must not be missed, or it would seem to have
vanished. So what was noted is used only while it still holds, and otherwise we scan again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from psycopg.errors import LockNotAvailable

from retention_assets.ledger.days import Ledger
from retention_assets.postgres.partitions import in_lots
from retention_assets.postgres.records.ctid_lists import Ctids
from retention_assets.postgres.records.ctids import NotedDay, locate, note_days
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.postgres.records.spans import Span

_IN_THE_LEDGER = """
select day, r.manifest_key, r.record_count,
       (select count(*) from {ledger}.tb_log_archive_restore
        where {mine} and archive_date = day) as restores
from unnest({days}::date[]) day
left join (select * from {ledger}.tb_log_archive_run where {mine}) r on archive_date = day"""


@dataclass(frozen=True)
class _Noted:
    found: NotedDay
    manifest_key: str | None
    restores: int
    """These two are what the ledger had when the scan was made."""


class RowFinder:
    """For one source."""

    def __init__(self, ledger: Ledger, likely: Iterable[date] = (), possible: Iterable[date] = ()):
        """A scan for one of the `likely` days notes the later ones too. So for the `possible`."""
        self._ledger, self._likely, self._possible = ledger, set(likely), set(possible)
        self._noted: dict[date, _Noted] = {}
        self._checked: tuple[Snapshot, date] | None = None
        self._last_cut: tuple[Ctids | None, list[Span]] = None, []
        self._met_a_lock: set[date] = set()

    def whole_day(self, snapshot: Snapshot, day: date) -> Span:
        """The span of the whole day. It has ctids unless an index finds the day's rows."""
        if snapshot.source.time_is_indexed:
            return Span(day)
        if self._checked != (snapshot, day) and not self._still_holds(snapshot, day):
            self._scan(snapshot, day)
        self._checked = snapshot, day
        return Span(day, ctids=self._noted[day].found.ctids)

    def locate(self, snapshot: Snapshot, day: date, tiling: Iterable[Span]) -> list[Span]:
        """Spans that make up the day, with their ctids if they need any."""
        whole, tiling = self.whole_day(snapshot, day), list(tiling)
        cut_from, spans = self._last_cut
        bounds = [[(span.start, span.end) for span in each] for each in (spans, tiling)]
        if whole.ctids and whole.ctids is cut_from and bounds[0] == bounds[1]:
            return spans
        return list(locate(snapshot, whole, tiling))

    def remember(self, whole: Span, spans: list[Span]) -> None:
        """The writer has located these, and the gate is about to ask for the same."""
        self._last_cut = whole.ctids, spans

    def expects(self, day: date) -> bool:
        return day in self._possible

    def _still_holds(self, snapshot: Snapshot, day: date) -> bool:
        if (noted := self._noted.get(day)) is None:
            return False
        (now,) = snapshot.transaction.rows(self._ledger.sql(_IN_THE_LEDGER, days=[day]))
        # A revision that was written since the scan has every noted row. If it has more records
        # than that, some archived rows are not noted, and we must scan again.
        has_others = now.manifest_key != noted.manifest_key and now.record_count != noted.found.rows
        if has_others or now.restores != noted.restores:
            return False
        return noted.found.is_still_there(snapshot)

    def _scan(self, snapshot: Snapshot, day: date) -> None:
        others = self._likely if day in self._likely else self._possible
        lot = next(lot for lot in in_lots(snapshot.source, others | {day}) if day in lot)
        # An earlier day that is noted already is most likely done.
        days = [each for each in lot if each >= day or each not in self._noted]
        days = [day] if day in self._met_a_lock else days
        try:
            found = note_days(snapshot, days)
        except LockNotAvailable:
            self._met_a_lock.update(days)  # so that only the locked day fails on a retry
            raise
        for row in snapshot.transaction.rows(self._ledger.sql(_IN_THE_LEDGER, days=days)):
            self._noted[row.day] = _Noted(found[row.day], row.manifest_key, row.restores)
