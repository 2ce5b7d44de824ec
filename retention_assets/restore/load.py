"""Loads a block in one transaction, and commits it only if its rows went in as they were."""

from psycopg import RawCursor

from retention_assets.errors import Refused
from retention_assets.format.schema import Definition
from retention_assets.postgres.database import Database, settings, use_search_path
from retention_assets.postgres.records.snapshot import VALUE_SETTINGS, warm_heaps
from retention_assets.restore.destination import Destination
from retention_assets.restore.statement import Statement

# Keys are looked up through their index, although the statistics still say "empty table".
_SETTINGS = settings(row_security="off", work_mem="32MB", enable_seqscan="off")
_LARGE_BLOCK = 2**20


class KeyTaken(Exception):
    """A purged row's key belongs to another record. Its block was rolled back."""

    def __init__(self, table: str) -> None:
        self.table = table


class Loader:
    """Loads the blocks of one revision."""

    def __init__(
        self,
        database: Database,
        destination: Destination,
        definition: Definition,
    ) -> None:
        self._database, self._destination = database, destination
        statement = Statement(destination, definition)
        self._targets = statement.targets
        self._statements = {empty: statement.sql(empty).as_string() for empty in (False, True)}

    def load(self, lines: bytes, *, purged: int, empty: bool) -> dict[str, int]:
        """The rows inserted per table. `empty` promises that none of the keys is there.

        The first `purged` records give way to no other record, only to a version of themselves.
        """
        records = b"".join((b"[", memoryview(lines.replace(b"\n", b","))[:-1], b"]"))
        opening = [*VALUE_SETTINGS, *_SETTINGS, use_search_path(self._destination.search_path)]
        with self._database.transaction("write", opening) as transaction:
            if len(records) > _LARGE_BLOCK:
                warm_heaps(transaction)
            transaction.flush()
            cursor = RawCursor(transaction.connection)
            cursor.execute(self._statements[empty], [records, purged])
            ((clashes, inserted, altered),) = cursor.fetchall()
            for target, taken, count in zip(self._targets, clashes, altered, strict=True):
                if taken:
                    raise KeyTaken(target.label)
                if count:
                    raise Refused(
                        f"A trigger on {target.label} ({', '.join(target.triggers)}) changed or "
                        "dropped restored rows, so their block was rolled back. Disable it for "
                        "the restore, or restore with --into SCHEMA."
                    )
        return {target.label: n for target, n in zip(self._targets, inserted, strict=True)}
