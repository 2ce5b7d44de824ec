"""The example application's tables, and generated rows for them."""

from datetime import date
from typing import Any

from psycopg import Connection

from retention_assets.days import day_end, day_start

SOURCES: dict[str, Any] = {
    "audit": {
        "table": "tb_audit_event",
        "time_column": "created_at",
        "children": {
            "resources": {"table": "tb_audit_event_resource", "join": {"audit_event_id": "id"}}
        },
    },
    "integration": {
        "table": "tb_integration_log",
        "time_column": "created_at",
        "final_when": "result <> 'pending'",
    },
}

AUDIT_SQL = """insert into tb_audit_event (actor_id, action, metadata, created_at)
values (%(actor)s, 'retention.purge', %(details)s, now())"""

_TABLES = """
create table tb_audit_event (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default now(),
    actor_id text not null,
    action text not null,
    request_id uuid,
    client_ip inet,
    metadata jsonb
);
create index on tb_audit_event (created_at);

create table tb_audit_event_resource (
    id bigint generated always as identity primary key,
    audit_event_id bigint not null references tb_audit_event,
    resource_type text not null,
    resource_id text not null
);
create index on tb_audit_event_resource (audit_event_id);

create table tb_integration_log (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default now(),
    finished_at timestamptz,
    tenant_id integer not null,
    provider text not null,
    operation text not null,
    request_id uuid not null default gen_random_uuid(),
    resource_type text,
    resource_id text,
    attempt smallint not null default 1,
    result text not null default 'pending',
    status_code integer,
    duration_ms integer,
    error_message text,
    request jsonb,
    response jsonb
);
create index on tb_integration_log (created_at)"""

_PARTITIONED = """
alter table tb_integration_log rename to plain;
create table tb_integration_log (like plain including defaults including identity)
    partition by range (created_at);
{partitions};
insert into tb_integration_log overriding system value table plain;
drop table plain;
alter table tb_integration_log add primary key (id, created_at);
select setval(pg_get_serial_sequence('tb_integration_log', 'id'), max(id)) from tb_integration_log;
create index on tb_integration_log (created_at)"""

_PARTITION = "create table {} partition of tb_integration_log for values from ('{}') to ('{}')"

# Spread over 23 hours, which every day has.
_ROWS = """
select n, %(start)s + n * interval '23 hours' / %(rows)s as at,
       md5(n || %(start)s::text) as noise, md5(%(start)s::text || n) as trace
from generate_series(0::int8, %(rows)s - 1) n"""

_INTEGRATION = f"""
insert into tb_integration_log (
    created_at, finished_at, tenant_id, provider, operation, request_id, resource_type,
    resource_id, result, status_code, duration_ms, error_message, request, response)
select at, case when not stuck then at + n %% 900 * interval '1 ms' end, n %% 500,
       (array['billing', 'crm', 'email', 'shipping', 'warehouse'])[1 + n %% 5],
       (array['orders.sync', 'orders.create', 'stock.reserve'])[1 + n %% 3],
       noise::uuid, 'order', 'order-' || n / 3,
       case when stuck then 'pending' when n %% 50 = 1 then 'failure' else 'success' end,
       case when stuck then null when n %% 50 = 1 then 504 else 200 end,
       case when not stuck then n %% 900 end,
       case when not stuck and n %% 50 = 1 then 'upstream timed out' end,
       jsonb_build_object(
           'method', 'POST', 'url', 'https://partner.example/v1/orders/' || n / 3,
           'body', jsonb_build_object('sku', left(trace, 12), 'quantity', 1 + n %% 9,
                                      'gift', false)),
       case when not stuck then jsonb_build_object(
           'accepted', n %% 50 <> 1, 'trace_id', trace, 'message', 'queued for processing',
           'region', 'cn-east-' || n %% 3) end
from ({_ROWS}) r, lateral (
    select (n + 1) * %(pending)s / %(rows)s > n * %(pending)s / %(rows)s as stuck) s"""

_AUDIT = f"""
with events as (
    insert into tb_audit_event (created_at, actor_id, action, request_id, client_ip, metadata)
    select at, 'user-' || n %% 1000,
           (array['order.update', 'order.view', 'user.login', 'role.grant'])[1 + n %% 4],
           noise::uuid, '192.0.2.0'::inet + n %% 256,
           jsonb_build_object('trace_id', trace, 'changed', array['status', 'total'])
    from ({_ROWS}) r
    returning id)
insert into tb_audit_event_resource (audit_event_id, resource_type, resource_id)
select id, kind, kind || '-' || id %% 100000 from events, unnest(array['order', 'customer']) kind
order by id"""


def create_tables(connection: Connection[Any]) -> None:
    connection.execute(_TABLES)


def partition_integration_log(connection: Connection[Any], days: list[date], zone: str) -> None:
    """Gives it a partition for each of `days`, such as day_20260818, and one for later rows."""
    bounds = [(f"day_{day:%Y%m%d}", day_start(day, zone), day_end(day, zone)) for day in days]
    recent = _PARTITION.format("recent", day_end(days[-1], zone), "infinity")
    partitions = ";\n".join([*(_PARTITION.format(*each) for each in bounds), recent])
    connection.execute(_PARTITIONED.format(partitions=partitions))


def add_integration_rows(
    connection: Connection[Any], day: date, zone: str, rows: int, pending: int = 0
) -> None:
    """Exactly `pending` of the `rows` are stuck, spread evenly among the rest."""
    values = {"start": day_start(day, zone), "rows": rows, "pending": pending}
    connection.execute(_INTEGRATION, values)


def add_audit_events(connection: Connection[Any], day: date, zone: str, rows: int) -> None:
    """Each event has two resources."""
    connection.execute(_AUDIT, {"start": day_start(day, zone), "rows": rows})
