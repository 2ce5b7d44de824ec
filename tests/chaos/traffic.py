"""An application that keeps writing to old days, and remembers what it has committed."""

import random
import threading
import time
from collections import Counter

import psycopg

from tests.support.site import DAY1, DAY2, DAY3, at

TABLES = f"""
create table event (id bigint generated always as identity primary key, at timestamptz not null,
                    state text not null, value int not null);
create index on event (at);
create table item (id bigint generated always as identity primary key,
                   event_id bigint not null references event on delete cascade, value int not null);
create index on item (event_id);
create table job (id uuid primary key default gen_random_uuid(), at timestamptz not null,
                  state text not null, value int not null);
create table metric (id bigserial, at timestamptz not null, state text, value int)
    partition by range (at);
create table one_day partition of metric for values from (minvalue) to ('{at(DAY2, 0)}');
create table two_days partition of metric for values from ('{at(DAY2, 0)}') to ('{at(DAY3, 24)}');
create index on metric (at)"""

_RULE = {"time_column": "at", "final_when": "state = 'done'"}
SOURCES = {
    "event": {
        "table": "event",
        "children": {"items": {"table": "item", "join": {"event_id": "id"}}},
        **_RULE,
    },
    "job": {"table": "job", "rows_may_change": True, **_RULE},
    "metric": {"table": "metric", "rows_may_change": True, "truncate_partitions": True, **_RULE},
}

_INSERT = """insert into {table} as t (at, state, value)
             select %(at)s + n * interval '1 minute',
                    case n %% 9 when 0 then 'pending' else 'done' end, 0
             from generate_series(1, %(rows)s) n"""
_ANY = "(select id from {table} where {which} order by md5(id::text || %(value)s) limit {rows})"


def _some(table, which="true", rows=1):
    return _ANY.format(table=table, which=which, rows=rows)


def _writes():
    for table in SOURCES:
        yield "insert", table, _INSERT.format(table=table)
        yield "update", table, f"update {table} t set value = %(value)s where id in {_some(table)}"
        pending = _some(table, "state = 'pending'", 3)
        yield "finish", table, f"update {table} t set state = 'done' where id in {pending}"
        yield "retry", table, f"update {table} t set value = %(value)s where id in {pending}"
    parents = _some("event", rows=10)
    yield "child", "item", f"insert into item as t (event_id, value) select id, 0 from {parents} p"
    yield "child update", "item", f"update item t set value = %(value)s where id in {_some('item')}"


class Traffic(threading.Thread):
    def __init__(self, url, seed):
        super().__init__(daemon=True)
        self.rows = {table: {} for table in (*SOURCES, "item")}
        self.counts = Counter()
        self._url = url
        self._random = random.Random(seed)
        self._stopping = threading.Event()
        self._ended_well = False

    def add_backlog(self, days):
        """Small days of events before DAY1, which a run takes two at a time."""
        with psycopg.connect(self._url) as connection:
            for back in range(1, days + 1):
                insert = f"{_INSERT.format(table='event')} returning id, t::text"
                written = connection.execute(insert, {"at": at(DAY1, -24 * back), "rows": 9})
                self.rows["event"].update(written.fetchall())

    def run(self):
        writes = list(_writes())
        with psycopg.connect(self._url, autocommit=True) as connection:
            # Bursts with lulls between, so that some purges are hit and others get through.
            while not self._stopping.wait(self._random.choice((0, 0, 0.005, 0.02, 0.3))):
                kind, table, statement = self._random.choice(writes)
                # Each edit of an event keeps its day online for a run, so those come in spells.
                is_edit = table == "item" or (table, kind) == ("event", "update")
                if not is_edit or time.monotonic() % 15 < 3:
                    self._write(connection, kind, table, statement)
        self._ended_well = True

    def stop(self):
        self._stopping.set()
        self.join()
        assert self._ended_well

    def _write(self, connection, kind, table, statement):
        values = {
            "at": at(self._random.choice((DAY1, DAY2, DAY3)), self._random.uniform(0, 20)),
            "rows": self._random.randint(1, 30),
            "value": self._random.randrange(3),  # so that a row often returns to an old content
        }
        try:
            with connection.transaction():
                written = connection.execute(
                    f"{statement} returning id, t::text", values
                ).fetchall()
                self._stopping.wait(self._random.choice((0, 0, 0.03)))
        except psycopg.errors.ForeignKeyViolation, psycopg.errors.DeadlockDetected:
            self.counts["refused"] += 1  # the parent was purged first
        else:
            self.rows[table].update(written)
            self.counts[kind] += len(written)
