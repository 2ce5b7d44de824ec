"""With `truncate_partitions`: which partitions a day's purge can empty, and why not the others.

A partition of several days goes with the last of them. Its earlier days go by DELETE when they are
due. Nothing here is proof: `proof.truncate` checks it all again.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import DatabaseError, LockedOut, Unavailable
from retention_assets.postgres.catalog.leaves import Leaf, read_leaves
from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.database import Database, Transaction, settings
from retention_assets.postgres.records.rows import links, with_queries
from retention_assets.postgres.records.snapshot import reading
from retention_assets.proof.blocks import BlockProof
from retention_assets.proof.gate import Verified
from retention_assets.proof.truncate import NotTruncated, Truncation
from retention_assets.purge.batches import Batches
from retention_assets.purge.pace import Pace
from retention_assets.purge.plan import Referred

MAX_STAYING_ROWS = 10_000

_COUNT_UP_TO = "select count(*) from (select from only {leaf} where {which} limit {most}) rows"

# The alias lets `final_when` name the table.
_ROWS_AND_PENDING = """
select count(*) as rows,
       (array_agg(ctid::text) filter (where not {final}))[:{most}] as ctids,
       (min({time}) filter (where not {final}))::text as first,
       (max({time}) filter (where not {final}))::text as last
from only {leaf} {alias}"""

_AT_CTIDS = """
(tableoid = {oid} and ctid = any({ctids}::tid[]) and {time} between {first} and {last}
 and not {final})"""

_BY_PARTITION = "select rel::int8, array_agg(place::text) from ({rows}) rows group by rel"

_HAS_LATER_DAYS = "it also has later days, and is truncated with the last of them"

_Ctids = dict[int, list[str]]
"""By the oid of their table or partition."""


class Partitions:
    """The partitions that hold a day's proven rows."""

    def __init__(self, verified: Verified, purger: Database, pace: Pace) -> None:
        self.freed_bytes = 0
        self.not_truncated: dict[str, str] = {}
        self._verified, self._purger, self._pace = verified, purger, pace
        self._day, self._source = verified.day, verified.day.source
        self._referred: Counter[str] = Counter()

    def purge(self) -> Referred | None:
        """Gives what stays because it is referred to, or None if the time budget ran out first."""
        try:
            leaves, staying = self._choose()
        except DatabaseError as error:
            if isinstance(error, Unavailable):
                raise
            self.not_truncated[self._source.root.label] = f"a partition cannot be read ({error})"
            leaves, staying = [], {}
        emptied = {leaf.oid for leaf in leaves}
        inside: list[BlockProof] = []
        outside: list[BlockProof] = []
        for proof in self._verified.blocks:
            whole = not proof.difference and emptied.issuperset(proof.versions.final_by_partition)
            (inside if whole else outside).append(proof)
        if not self._delete(outside) or (leaves and not self._pace.admit(0)):
            return None
        if leaves and not self._truncate(inside, leaves, staying) and inside:
            if not self._delete(inside):
                return None
            # The disk space can still come back, and now there is less to check under the lock.
            self._truncate([], leaves, staying)
        return {self._day.date: dict(self._referred)}

    def _delete(self, blocks: list[BlockProof]) -> bool:
        some = replace(self._verified, blocks=tuple(blocks))
        referred = Batches([some], self._purger, self._pace).delete_all()
        self._referred.update((referred or {}).get(self._day.date, {}))
        return referred is not None

    def _truncate(self, blocks: list[BlockProof], leaves: list[Leaf], staying: _Ctids) -> bool:
        verified = replace(self._verified, blocks=tuple(blocks))
        truncation = Truncation(verified, self._purger, leaves, staying)
        try:
            self._when_free(truncation.prove)
            self.freed_bytes += self._when_free(truncation.carry_out) or 0
        except NotTruncated as refusal:
            reason = str(refusal)
        except LockedOut:
            reason = "another session kept it locked"
        else:
            return True
        for leaf in leaves:
            self.not_truncated.setdefault(leaf.name, reason)
        return False

    def _when_free(self, step: Callable[[], int | None]) -> int | None:
        deadline = time.monotonic() + self._day.config.limits.lock_timeout
        while True:
            began = time.monotonic()
            try:
                return step()
            except LockedOut:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(2 * (time.monotonic() - began))  # for those that queued behind us

    def _choose(self) -> tuple[list[Leaf], _Ctids]:
        """The leaves that have only this day's proven rows and pending ones, and the latter."""
        proven: Counter[int] = Counter()
        for proof in self._verified.blocks:
            proven.update(proof.versions.final_by_partition)
        for table in self._source.tables:
            if table.oid in proven:
                self.not_truncated[table.label] = "it is not partitioned"
        opening = [*reading(self._source), *settings(constraint_exclusion="on")]
        with self._purger.transaction("snapshot", opening) as transaction:
            touched = read_leaves(transaction, self._source, proven)
            leaves = self._without(touched, lambda leaf: self._obstacle(transaction, leaf))
            if not leaves:
                return [], {}
            # A child's pending rows are found through their parents, truncated or not.
            root = self._source.root
            has_child = any(leaf.table is not root for leaf in leaves)
            roots = [leaf for leaf in (touched if has_child else leaves) if leaf.table is root]
            rows, records = self._pending(transaction, roots)
            staying = self._rows_of(transaction, records)

            def other_rows(leaf: Leaf) -> str | None:
                pending = len(staying.get(leaf.oid, ()))
                if pending > MAX_STAYING_ROWS:
                    return f"it has over {MAX_STAYING_ROWS:,} pending rows to put back"
                expected = proven[leaf.oid] + pending
                found = rows.get(leaf.oid) or _count(transaction, leaf, SQL("true"), expected + 1)
                if found > expected:
                    later = _count(transaction, leaf, self._later(leaf), 1)
                    return _HAS_LATER_DAYS if later else "it has other rows, which stay"
                return leaf.obstacle_to_putting_back if pending else None

            return self._without(leaves, other_rows), staying

    def _without(self, leaves: list[Leaf], obstacle: Callable[[Leaf], str | None]) -> list[Leaf]:
        found = [(leaf, obstacle(leaf)) for leaf in leaves]
        self.not_truncated |= {leaf.name: reason for leaf, reason in found if reason}
        return [leaf for leaf, reason in found if not reason]

    def _obstacle(self, transaction: Transaction, leaf: Leaf) -> str | None:
        """One that can be seen without reading the leaf whole."""
        if leaf.obstacle:
            return leaf.obstacle
        # The planner reads nothing where the partition's bounds rule the condition out.
        now = self._compared(leaf, "=", self._source.time.at(self._day.clock()))
        query = "explain (format json) select from only {leaf} where {now}"
        (explained,) = transaction.value(compose(query, leaf=leaf.sql, now=now))
        if explained["Plan"].get("One-Time Filter") != "false":
            return "today's rows can be inserted into it"
        later = _count(transaction, leaf, self._later(leaf), MAX_STAYING_ROWS + 1)
        return _HAS_LATER_DAYS if later > MAX_STAYING_ROWS else None

    def _pending(
        self, transaction: Transaction, roots: list[Leaf]
    ) -> tuple[dict[int, int], Composable]:
        """Each leaf's count of rows, and a condition that finds their pending ones quickly."""
        source, rows = self._source, {}
        conditions: list[Composable] = [SQL("false")]
        names = {"time": source.time.sql, "final": source.final}
        for leaf in roots:
            alias = Identifier(source.root.schema.name)
            query = compose(
                _ROWS_AND_PENDING, leaf=leaf.sql, alias=alias, most=MAX_STAYING_ROWS + 1, **names
            )
            (found,) = transaction.rows(query)
            rows[leaf.oid] = found.rows
            if found.first:
                first, last = map(source.time.literal, (found.first, found.last))
                conditions.append(
                    compose(
                        _AT_CTIDS, oid=leaf.oid, ctids=found.ctids, first=first, last=last, **names
                    )
                )
        return rows, compose("({any})", any=joined(conditions, " or "))

    def _rows_of(self, transaction: Transaction, records: Composable) -> _Ctids:
        chain = links(self._source, records)
        rows = (compose("select rel, place from {it}", it=link.name) for link in chain)
        select = compose(_BY_PARTITION, rows=joined(rows, " union all "))
        queries = with_queries([(link.name, link.select()) for link in chain])
        return dict(transaction.rows(joined([queries, select], "\n")))

    def _later(self, leaf: Leaf) -> Composable:
        return self._compared(leaf, ">=", self._source.time.at(self._day.end))

    def _compared(self, leaf: Leaf, operator: str, instant: Composable) -> Composable:
        """A child's time is whichever column of its partition key has the type of the source's."""
        source, table = self._source, leaf.table
        columns = [source.time.name]
        if table is not source.root:
            kind = source.root.base_types[source.time.name]
            columns = [name for name in leaf.partition_key if table.base_types.get(name) == kind]
        tests = (
            compose(
                "{column} {op} {instant}", column=Identifier(c), op=SQL(operator), instant=instant
            )
            for c in columns
        )
        return all_of([SQL("true"), *tests])


def _count(transaction: Transaction, leaf: Leaf, which: Composable, most: int) -> int:
    return int(transaction.value(compose(_COUNT_UP_TO, leaf=leaf.sql, which=which, most=most)))
