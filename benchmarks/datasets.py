"""The data that the cases run on, and the baseline's SQL for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta

from retention_assets.days import day_end, day_start
from retention_assets.demo import data

ZONE = "Asia/Shanghai"
DAY = date(2025, 8, 18)
START, END = day_start(DAY, ZONE), day_end(DAY, ZONE)
OF_DAY = f"created_at >= '{START}' and created_at < '{END}'"
BATCH = 50_000
INCIDENT_ROWS = 3_140_000
MILLION = 1_000_000
WRITER = "pgbench"
"""The provider of the rows that are written during a case."""
_LOADED = f"tb_integration_log where provider <> '{WRITER}'"
_NO_LOG = "select not exists (select from log)"
_NO_AUDIT = """not exists (select from tb_audit_event)
               and not exists (select from tb_audit_event_resource)"""


@dataclass(frozen=True)
class Dataset:
    name: str
    load: Callable
    source: dict
    rows: int
    """The records to be archived."""
    remains: str
    """A query that is true if just the right rows are left after the purge."""
    export: str = ""
    deletes: str = ""
    truncates: str = ""
    base: Dataset | None = None
    """`load` starts from a copy of this one."""


def _batches(statement, rows, start=f"'{START}'::timestamptz", length="interval '1 day'"):
    """One DELETE for each slice of the day. `statement` has two %L, for the slice's bounds."""
    count = max(1, rows // BATCH)
    return (
        f"select format($${statement}$$, {start} + {length} * n / {count}, "
        f"{start} + {length} * (n + 1) / {count}) from generate_series(0, {count - 1}) n"
    )


def integration(rows, pending=458, days=1):
    def load(connection):
        data.create_tables(connection)
        for offset in range(-(days // 2), days - days // 2):
            data.add_integration_rows(connection, DAY + timedelta(offset), ZONE, rows, pending)

    delete = """delete from tb_integration_log
                where created_at >= %L and created_at < %L and result <> 'pending'"""
    return Dataset(
        f"integration_{rows}_{days}",
        load,
        data.SOURCES["integration"],
        rows,
        f"""select count(*) = {pending + rows * (days - 1)}
               and count(*) filter (where result = 'pending') = {pending * days} from {_LOADED}""",
        f"select row_to_json(t) from tb_integration_log t where {OF_DAY} order by created_at",
        _batches(delete, rows),
    )


def audit(rows):
    def load(connection):
        data.create_tables(connection)
        data.add_audit_events(connection, DAY, ZONE, rows)

    export = f"""select row_to_json(t) from (
        select e.*, array(select row_to_json(r) from tb_audit_event_resource r
                          where audit_event_id = e.id) as resources
        from tb_audit_event e where {OF_DAY} order by created_at) t"""
    delete = """with gone as (
        delete from tb_audit_event where created_at >= %L and created_at < %L returning id)
        delete from tb_audit_event_resource where audit_event_id = any(array(table gone))"""
    source = data.SOURCES["audit"]
    return Dataset(
        "audit", load, source, rows, f"select {_NO_AUDIT}", export, _batches(delete, rows)
    )


def uuid_keys(base):
    """No index on the time. The baseline reads in physical order and deletes by page ranges."""

    def load(connection):
        connection.execute("""drop index tb_integration_log_created_at_idx;
            alter table tb_integration_log alter id drop identity;
            alter table tb_integration_log alter id type uuid using gen_random_uuid()""")

    deletes = f"""select format($$delete from tb_integration_log
        where ctid >= '(%s,0)' and ctid < '(%s,0)' and {OF_DAY} and result <> 'pending'$$,
        page, page + 3000)
        from generate_series(0, pg_relation_size('tb_integration_log') / 8192, 3000) page"""
    export = f"select row_to_json(t) from tb_integration_log t where {OF_DAY}"
    return replace(base, name="uuid_keys", load=load, export=export, deletes=deletes, base=base)


def partitioned(base):
    """A partition for the day, and another for the rows that are written now."""

    def load(connection):
        data.partition_integration_log(connection, [DAY], ZONE)

    leaf = f"day_{DAY:%Y%m%d}"
    truncates = f"""select $$begin;
        lock table {leaf};
        create temporary table kept as select * from {leaf} where result = 'pending';
        truncate {leaf};
        insert into {leaf} overriding system value table kept;
        commit$$"""
    source = base.source | {"truncate_partitions": True}
    return replace(
        base, name="partitioned", load=load, source=source, truncates=truncates, base=base
    )


def backlog(today, days):
    """Small days of both example sources, up to yesterday. Gives the first of them too."""

    def load(connection):
        data.create_tables(connection)
        for back in range(days, 0, -1):
            data.add_integration_rows(connection, today - timedelta(back), ZONE, 200, pending=1)
            data.add_audit_events(connection, today - timedelta(back), ZONE, 100)

    remains = f"""select count(*) = {days} and bool_and(result = 'pending') and {_NO_AUDIT}
                  from {_LOADED}"""
    dataset = Dataset("backlog", load, data.SOURCES["integration"], days * 300, remains)
    return dataset, today - timedelta(days)


def wide(rows):
    """50 KB of text in each row."""

    def load(connection):
        connection.execute(f"""
            create table log (id bigint primary key, created_at timestamptz not null, body text);
            insert into log select n, '{START}'::timestamptz + n * interval '23 hours' / {rows},
                (select string_agg('step ' || md5(n || '.' || part) || ' answered ok; ', '')
                 from generate_series(1, 1000) part)
            from generate_series(1, {rows}) n;
            create index on log (created_at)""")

    export = f"select row_to_json(t) from log t where {OF_DAY} order by created_at"
    deletes = _batches("delete from log where created_at >= %L and created_at < %L", rows * 50)
    source = {"table": "log", "time_column": "created_at"}
    return Dataset("wide", load, source, rows, _NO_LOG, export, deletes)


def narrow(rows):
    """Five integers, one of them the time in milliseconds."""
    start, length = int(START.timestamp() * 1000), 86_400_000

    def load(connection):
        connection.execute(f"""
            create table log (id bigint primary key, at bigint not null, a int, b int, c int);
            insert into log select n, {start} + n * {length} / {rows}, n % 1000, hashint8(n), n % 7
            from generate_series(0::int8, {rows - 1}) n;
            create index on log (at)""")

    of_day = f"at >= {start} and at < {start + length}"
    export = f"select row_to_json(t) from log t where {of_day} order by at"
    delete = "delete from log where at >= %L and at < %L"
    deletes = _batches(delete, rows, str(start), f"{length}::int8")
    source = {"table": "log", "time_column": "at", "time_unit": "ms"}
    return Dataset("narrow", load, source, rows, _NO_LOG, export, deletes)
