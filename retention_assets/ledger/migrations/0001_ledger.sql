-- Version 1: the ledger and the SQL guard. A released migration never changes.

create table if not exists {ledger}.tb_log_archive_version (version integer primary key);

create table if not exists {ledger}.tb_log_archive_source (
    source text not null,
    instance_id text not null,
    timezone text not null,
    table_name text not null,
    key_columns text[] not null,
    database_id text not null,
    -- When an operator said that this database replaces the one that was archived before.
    moved_at timestamptz,
    online_from timestamptz,
    primary key (source, instance_id)
);

create table if not exists {ledger}.tb_log_archive_run (
    source text not null,
    archive_date date not null,
    instance_id text not null,
    schema_version integer not null,
    state text not null default 'missing'
        check (state in ('missing', 'archived', 'purging', 'purged')),
    revision integer not null default 0,
    manifest_key text,
    manifest_sha256 text,
    record_count bigint not null default 0,
    final_count bigint not null default 0,
    -- Lower than the manifest's, if pending rows have vanished since the purge began.
    pending_count bigint not null default 0,
    child_counts jsonb not null default '{{}}',
    -- Over all of the day's revisions.
    stored_bytes bigint not null default 0,
    vanished_count bigint not null default 0,
    -- No row written by an older transaction than this can differ from the revision.
    horizon bigint not null default 0,
    -- The revision was found in the store, so we do not know what was purged under it.
    adopted boolean not null default false,
    -- A manifest that was about to be written, and may yet appear.
    announced_key text,
    -- A purge was asked for, and waits for an earlier day.
    waiting boolean not null default false,
    failed_step text,
    error text,
    -- False if the failure is one that only the purge of later days can cure.
    blocking boolean not null default true,
    failures integer not null default 0,
    archived_at timestamptz,
    purged_at timestamptz,
    verified_at timestamptz,
    primary key (source, instance_id, schema_version, archive_date)
);

-- Written in the transaction that deletes. Each worker has a lane, so that they never conflict.
create table if not exists {ledger}.tb_log_archive_checkpoint (
    source text not null,
    instance_id text not null,
    archive_date date not null,
    manifest_key text not null,
    lane integer not null,
    blocks integer[] not null,
    tables text[] not null,
    deleted bigint[] not null,
    reported boolean not null default false,
    primary key (source, instance_id, archive_date, manifest_key, lane)
);

create table if not exists {ledger}.tb_log_archive_event (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default now(),
    actor text not null,
    source text not null,
    instance_id text not null,
    archive_date date not null,
    details jsonb not null
);

create table if not exists {ledger}.tb_log_archive_hold (
    id bigint generated always as identity primary key,
    source text not null,
    instance_id text not null,
    archive_date date not null,
    reason text not null,
    created_by text not null default session_user,
    created_at timestamptz not null default now(),
    released_at timestamptz
);

create unique index if not exists tb_log_archive_hold_active
on {ledger}.tb_log_archive_hold (source, instance_id, archive_date, md5(reason))
where released_at is null;

create or replace view {ledger}.retention_window as
select distinct on (source) source, online_from, online_from as archived_before, timezone
from {ledger}.tb_log_archive_source
order by source, online_from desc nulls last;

-- STABLE, so that it reads the window in the snapshot of the statement that calls it.
create or replace function {ledger}.retention_assert_online(
    source text, "from" timestamptz, "to" timestamptz
) returns boolean language plpgsql stable parallel safe as $guard$
declare
    known record;
begin
    select w.* into known from {ledger}.retention_window w where w.source = $1;
    if not found then
        raise exception 'retention source % is not known', quote_nullable($1)
        using errcode = 'RT002', hint = 'Check the name, and run `retention setup`.';
    end if;
    if coalesce($2, '-infinity') < known.online_from or $3 < known.online_from then
        raise exception 'archived: % is online from % only', $1, known.online_from
        using errcode = 'RT001', detail = to_json(known),
              hint = 'Ask for a range that starts at online_from or later.';
    end if;
    return true;
end
$guard$;

insert into {ledger}.tb_log_archive_version values (1) on conflict do nothing;
