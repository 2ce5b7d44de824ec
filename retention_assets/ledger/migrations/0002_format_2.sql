-- Version 2: what stored format 2 needs. Like every migration, it can be run again.

-- A server in FIPS mode has no md5().
drop index if exists {ledger}.tb_log_archive_hold_active;
create unique index tb_log_archive_hold_active
on {ledger}.tb_log_archive_hold (source, instance_id, archive_date, hashtextextended(reason, 0))
where released_at is null;

-- A day has one row, and its schema_version is the format of its newest revision.
create unique index if not exists tb_log_archive_run_day
on {ledger}.tb_log_archive_run (source, instance_id, archive_date);

alter table {ledger}.tb_log_archive_run
    drop column if exists horizon,
    drop column if exists blocking,
    -- Final records that the last purge left online, by the foreign key that still refers to them.
    add column if not exists referred jsonb not null default '{{}}',
    -- The next transaction id when the revision was taken. Null unless this ledger recorded the
    -- revision as it was written, which is what lets its digests of row versions be trusted.
    add column if not exists exported_xid bigint,
    -- A sum over the day's row versions when they last matched the revision. It only decides
    -- whether to look at the day again, and proves nothing.
    add column if not exists fingerprint numeric,
    -- We have lost track of which of the day's lines were purged.
    add column if not exists doubtful boolean not null default false,
    -- Edited records that a gate or a new revision found, until a run has failed a check for them.
    add column if not exists edits_to_report bigint not null default 0,
    add column if not exists edits_period text,
    -- Of the edits that were found last. Finding just those again adds nothing to report.
    add column if not exists edits_digest text;

alter table {ledger}.tb_log_archive_source
    -- Tells a ledger that was made anew from a backup or a copy of the one that wrote the journal.
    add column if not exists ledger_id uuid not null default gen_random_uuid(),
    -- Which running database made this row. Before the first entry, that tells it from a copy.
    add column if not exists made_in name not null default current_database(),
    add column if not exists made_by timestamptz not null default pg_postmaster_start_time(),
    -- The journal's newest entry without its days, and that entry's SHA-256.
    add column if not exists journal_head jsonb,
    add column if not exists journal_sha256 text,
    -- That entry's bytes, until we have seen them in the store.
    add column if not exists journal_unstored bytea,
    -- The heads that we had in stores that we have left.
    add column if not exists journal_left text[] not null default '{{}}',
    -- Counts the manifests and purges that were begun.
    add column if not exists journal_steps bigint not null default 0,
    -- When a run last listed all of the source's files.
    add column if not exists listed_at timestamptz;

alter table {ledger}.tb_log_archive_run
    -- A digest of what the journal last said of the day.
    add column if not exists journaled bigint,
    -- The name and size of each file that the day's history needs.
    add column if not exists files jsonb not null default '{{}}',
    -- Which of them is gone or has another size, and when they were last seen whole.
    add column if not exists lost text,
    add column if not exists lost_since timestamptz,
    -- Some of them are gone, and were older than store.expire_after.
    add column if not exists expired boolean not null default false,
    -- Revisions that a copy of the database wrote.
    add column if not exists disowned text[] not null default '{{}}';

-- The lines that were purged. Version 1 listed whole blocks instead, until the purge was complete.
alter table {ledger}.tb_log_archive_checkpoint
    add column if not exists lines int8multirange not null default '{{}}',
    -- The disk space that truncating partitions gave back.
    add column if not exists freed_bytes bigint not null default 0;

-- The part of `deleted` that earlier events have reported. Records that were referred to go later.
alter table {ledger}.tb_log_archive_checkpoint
    add column if not exists reported_deleted bigint[] not null default '{{}}';

do $rename$ begin
    alter table {ledger}.tb_log_archive_checkpoint rename column lane to worker;
exception when undefined_column then null;
end $rename$;

-- What live restores have put back, written in the transaction that inserts the rows.
create table if not exists {ledger}.tb_log_archive_restore (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default now(),
    source text not null,
    instance_id text not null,
    archive_date date not null,
    records bigint not null,
    -- The day's newest revision at the time.
    after_revision integer not null,
    -- The revision that the records came from, and their lines. Version 1 did not record these.
    revision_name text,
    lines int8multirange
);
create index if not exists tb_log_archive_restore_day
on {ledger}.tb_log_archive_restore (source, instance_id, archive_date);

-- Version 1 kept those counts as sentences, in holds that were released as they were made.
with sentences as (
    delete from {ledger}.tb_log_archive_hold
    where released_at = created_at and reason ~ '^restored [0-9]+ records after revision [0-9]+$'
    returning *
)
insert into {ledger}.tb_log_archive_restore
    (created_at, source, instance_id, archive_date, records, after_revision)
select created_at, source, instance_id, archive_date,
       split_part(reason, ' ', 2)::bigint, split_part(reason, ' ', 6)::integer
from sentences order by id;

-- In version 1, a day was purged only when every final line of its revision was.
insert into {ledger}.tb_log_archive_checkpoint as old
    (source, instance_id, archive_date, manifest_key, worker, blocks, tables, deleted, reported, lines)
select source, instance_id, archive_date, manifest_key, 0, '{{}}', '{{}}', '{{}}', true,
       int8multirange(int8range(1, record_count + 1))
from {ledger}.tb_log_archive_run
where state = 'purged' and final_count > 0
  and not exists (select from {ledger}.tb_log_archive_version where version >= 2)
on conflict (source, instance_id, archive_date, manifest_key, worker)
do update set lines = excluded.lines;

update {ledger}.tb_log_archive_run set doubtful = true
where adopted and state <> 'purged'
  and not exists (select from {ledger}.tb_log_archive_version where version >= 2);

-- Random values that the standby of database.read_url must show before we believe it.
create table if not exists {ledger}.tb_log_archive_marker (
    token uuid primary key,
    created_at timestamptz not null default now()
);
create index if not exists tb_log_archive_marker_age on {ledger}.tb_log_archive_marker (created_at);

-- SECURITY DEFINER, so that old markers go although the archiver may delete nothing.
create or replace function {ledger}.retention_mark(uuid) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $mark$
begin
    delete from {ledger}.tb_log_archive_marker where token = any(array(
        select token from {ledger}.tb_log_archive_marker
        where created_at < now() - interval '1 day' for update skip locked));
    insert into {ledger}.tb_log_archive_marker (token) values ($1);
    perform from {ledger}.tb_log_archive_marker where token = $1 for key share;
end
$mark$;
revoke all on function {ledger}.retention_mark(uuid) from public;

-- Whoever could read or write holds may do the same here, so existing roles keep working.
do $grants$
declare
    granted record;
begin
    for granted in
        select c.relnamespace::regnamespace as namespace, a.privilege_type as privilege,
               case when a.grantee = 0 then 'public' else a.grantee::regrole::text end as grantee
        from pg_class c, aclexplode(c.relacl) a
        where c.oid = pg_typeof(null::{ledger}.tb_log_archive_hold)::text::regclass
          and a.grantee <> c.relowner and a.privilege_type in ('SELECT', 'INSERT')
    loop
        execute format(
            'grant %1$s on %2$s.tb_log_archive_restore, %2$s.tb_log_archive_checkpoint to %3$s',
            granted.privilege, granted.namespace, granted.grantee);
    end loop;
end $grants$;

insert into {ledger}.tb_log_archive_version values (2) on conflict do nothing;
