"""Loads parts of a history. A transaction commits only if its rows went in as they were."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby

from psycopg import RawCursor
from psycopg.sql import SQL, Composable

from retention_assets.errors import DatabaseError, Refused, Unavailable
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.history.records import Part, pick, read_part
from retention_assets.ledger.lease import Lease, require_lease
from retention_assets.parallel import in_order
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction, settings, use_search_path
from retention_assets.postgres.records.snapshot import VALUE_SETTINGS, warm_heaps
from retention_assets.restore.deep_json import DeepValues
from retention_assets.restore.destination import Destination
from retention_assets.restore.statement import STAGED, Statement
from retention_assets.store.archive import SourceArchive

# Keys are looked up through their index, although the statistics still say "empty table".
_SETTINGS = settings(row_security="off", work_mem="32MB", enable_seqscan="off")
_REFERS_TO_NOTHING = "23503"
_TOO_DEEP = "54001"
_KEYS_KEPT = 10

_STAGE = "create temp table {staged} (block int, records bytea) on commit drop"

Blocks = Callable[[], Iterable[tuple[Part, bytes]]]
"""Gives the blocks of one transaction, again for each try. Each part has one block's lines."""


@dataclass(frozen=True)
class LeftOut:
    """The records of one revision that stayed out, because another row has one of their keys."""

    lines: LineSet
    keys: dict[int, str]
    """For the first few lines, the table and the key."""


@dataclass
class Loaded:
    inserted: dict[str, int] = field(default_factory=dict)
    """Rows by table."""
    left_out: dict[RevisionKey, LeftOut] = field(default_factory=dict)

    def add(self, other: Loaded) -> None:
        for table, rows in other.inserted.items():
            self.inserted[table] = self.inserted.get(table, 0) + rows
        for revision, theirs in other.left_out.items():
            ours = self.left_out.get(revision, LeftOut(NO_LINES, {}))
            keys = dict(sorted((ours.keys | theirs.keys).items())[:_KEYS_KEPT])
            self.left_out[revision] = LeftOut(ours.lines | theirs.lines, keys)

    def not_left_out(self, revision: RevisionKey, lines: LineSet) -> None:
        """Takes back lines whose key was taken only by the very same record."""
        before = self.left_out.pop(revision)
        if rest := before.lines - lines:
            keys = {n: key for n, key in before.keys.items() if rest.within(range(n, n + 1))}
            self.left_out[revision] = LeftOut(rest, keys)


class _KeysTaken(Exception):
    def __init__(self, clashes: Iterable[tuple[RevisionKey, int, str]]) -> None:
        keys = defaultdict[RevisionKey, dict[int, str]](dict)
        for revision, line, key in clashes:
            keys[revision].setdefault(line, key)
        self.left_out = {revision: LeftOut(LineSet.of(own), own) for revision, own in keys.items()}


@dataclass(frozen=True)
class Loader:
    archive: SourceArchive
    destination: Destination
    lease: Lease
    note_loaded: Callable[[Part], list[Composable]]
    """The statements that record, in the inserting transaction, that these lines are in."""

    def load(self, parts: Sequence[Part], loaded: Loaded) -> None:
        """`parts` are oldest first. The newest go in first, so they get a key that was used twice.

        A block that refers to a row which is not there yet waits. PostgreSQL checks foreign keys
        at the end of a statement, so the waiting blocks then go in together: those of one
        revision if that is enough, and else all of them.
        """
        waiting = [self._block_by_block(part, loaded) for part in reversed(parts) if part.lines]
        stuck = []
        for part in (part for part in reversed(waiting) if part.lines):
            if done := self._unless_it_must_wait(part, self._read([part]), staged=True):
                loaded.add(done)
            else:
                stuck.append(part)
        if stuck:
            try:
                loaded.add(self._transact(self._read(stuck), staged=True))
            except DatabaseError as error:
                raise self._explained(error, stuck[0]) from None

    def _block_by_block(self, part: Part, loaded: Loaded) -> Part:
        """Returns the lines of the blocks that refer to rows which are not there yet."""

        def load(block: tuple[LineSet, bytes]) -> Loaded | LineSet:
            blocks = [(part.only(block[0]), block[1])]
            return self._unless_it_must_wait(part, lambda: blocks, staged=False) or block[0]

        waiting, workers = [], self.lease.ledger.database.limits.workers
        with (
            closing(read_part(self.archive, part)) as blocks,
            closing(in_order(load, blocks, workers, ahead=1)) as results,
        ):
            for result in results:
                if isinstance(result, Loaded):
                    loaded.add(result)
                else:
                    waiting.append(result)
        return part.only(LineSet.union(waiting))

    def _read(self, parts: Sequence[Part]) -> Blocks:
        def blocks() -> Iterator[tuple[Part, bytes]]:
            for part in parts:
                for lines, text in read_part(self.archive, part):
                    yield part.only(lines), text

        return blocks

    def _unless_it_must_wait(self, part: Part, blocks: Blocks, staged: bool) -> Loaded | None:
        try:
            return self._transact(blocks, staged)
        except DatabaseError as error:
            if error.sqlstate == _REFERS_TO_NOTHING:
                return None
            raise self._explained(error, part) from None

    def _explained(self, error: DatabaseError, part: Part) -> DatabaseError:
        if isinstance(error, Unavailable):
            return error
        cause, cure = str(error), "Remove the cause"
        if error.sqlstate == _REFERS_TO_NOTHING:
            cause = cause.partition(". ")[0] + "."  # its advice is meant for a purge
            cure = "Bring back the rows that they refer to, perhaps by restoring more days,"
        key = part.revision.key
        advice = " Or restore with --into SCHEMA, which takes any record." * self.destination.live
        return DatabaseError(
            f"{self.archive.source} {key.day}: records of revision {key.revision} were not "
            f"restored. {cause} {cure} and run the restore again.{advice}",
            error.sqlstate,
        )

    def _transact(self, blocks: Blocks, staged: bool) -> Loaded:
        """Tries again without each record whose key is taken, or with deep values taken out."""
        loaded, deep = Loaded(), False

        def wanted() -> Iterator[tuple[Part, bytes]]:
            for part, text in blocks():
                if left_out := loaded.left_out.get(part.revision.key):
                    rest = part.only(part.lines - left_out.lines)
                    part, text = rest, pick(text, list(part.lines), rest.lines)
                if part.lines:
                    yield part, text

        while True:
            try:
                loaded.inserted = self._try(wanted(), staged, deep)
                return loaded
            except _KeysTaken as taken:
                loaded.add(Loaded(left_out=taken.left_out))
            except DatabaseError as error:
                if deep or error.sqlstate != _TOO_DEEP:
                    raise
                deep = True

    def _try(self, blocks: Iterable[tuple[Part, bytes]], staged: bool, deep: bool) -> Counter[str]:
        rows = Counter[str]()
        opening = [*VALUE_SETTINGS, *_SETTINGS, use_search_path(self.destination.search_path)]
        with self.lease.ledger.database.transaction("write", opening) as transaction:
            require_lease(transaction.value(compose("select {fence}", fence=self.lease.fence)))
            if staged:
                transaction.raw(SQL("set constraints all deferred"), compose(_STAGE, staged=STAGED))
            for _, alike in groupby(blocks, lambda block: block[0].revision.manifest.tables):
                rows.update(self._insert(transaction, alike, staged, deep))
            transaction.flush()
        return rows

    def _insert(
        self,
        transaction: Transaction,
        blocks: Iterable[tuple[Part, bytes]],
        staged: bool,
        deep: bool,
    ) -> dict[str, int]:
        """One statement, for blocks whose tables are alike."""
        cursor, parts, arguments = RawCursor(transaction.connection), list[Part](), []
        values = DeepValues()
        for part, lines in blocks:
            text = values.take_from(lines, part.revision.manifest) if deep else lines
            records = b"".join((b"[", memoryview(text.replace(b"\n", b","))[:-1], b"]"))
            warm_heaps(transaction, len(records))
            transaction.flush()
            if staged:
                stage = compose("insert into {staged} values ($1, $2)", staged=STAGED)
                cursor.execute(stage.as_string(), [len(parts), records])
            else:
                arguments = [records]
            parts.append(part)
        statement = Statement(self.destination, parts[0].revision.manifest, staged, values)
        cursor.execute(statement.text, [*arguments, *statement.arguments])
        ((clashes, inserted, altered),) = cursor.fetchall()
        if any(clashes):
            numbers = {n: list(parts[n].lines) for n in {c[0] for own in clashes for c in own}}
            raise _KeysTaken(
                (parts[n].revision.key, numbers[n][line - 1], f"{target.label} {key}")
                for target, own in zip(statement.targets, clashes, strict=True)
                for n, line, key in own
            )
        for target, count in zip(statement.targets, altered, strict=True):
            if count:
                raise Refused(
                    f"A trigger on {target.label} ({', '.join(target.triggers)}) changed or "
                    "dropped restored rows, so their block was rolled back. Disable it for "
                    "the restore, or restore with --into SCHEMA."
                )
        transaction.prepend(*(note for part in parts for note in self.note_loaded(part)))
        if staged:
            transaction.prepend(compose("truncate {staged}", staged=STAGED))
        return {t.label: count for t, count in zip(statement.targets, inserted, strict=True)}
