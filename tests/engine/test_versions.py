"""A stored digest of row versions spares rendering, and must never vouch for other content."""

import gzip
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import psycopg
import pytest

from retention_assets.admin.setup import set_up
from retention_assets.demo.postgres import SUPERUSER, serving, throwaway_postgres
from retention_assets.demo.processes import (
    LOOPBACK,
    free_port,
    run,
    scratch_directory,
    unprivileged,
)
from retention_assets.proof.gate import Verified
from retention_assets.run.outcomes import Failed, Gated
from tests.support.servers import standby
from tests.support.site import DAY1, Site, at, only, until
from tests.support.tcp import Relay

ROWS = 100
ALL = list(range(1, ROWS + 1))
REWRITE = "update log set note = %s where id = 15 returning ctid::text, xmin::text::int8"


def proven(outcomes):
    """How many blocks the gate proved by row versions, and how many by rendering."""
    check = next(c for c in only(outcomes, Gated)[0].checks if c.name == "online_sha256")
    return tuple(map(int, re.findall(r"\d+", check.subject)))


def digest(site):
    with site.services() as services, services.lease("log", DAY1) as day, day.snapshot() as seen:
        return day.rows.versions(seen.transaction, day.source.of_day(DAY1)).final


def stored_lines(site):
    return b"".join(gzip.decompress(path.read_bytes()) for path in site.files(kind="jsonl.gz"))


def purge_after_a_move(site):
    """As an operator would: declare this database the real one, and run until the day is gone."""
    site.purge(last=DAY1)
    with site.services() as services:
        set_up(services, moved=True)
    site.purge(last=DAY1)
    for _ in range(2):
        site.run(last=DAY1)
    assert site.ids() == []


def use_up_ids_before(site, xid):
    while site.value("select pg_current_xact_id()::text::int8") < xid - 1:
        pass


def connect(site, server):
    site.db.close()
    site.url, site.db = server.url, psycopg.connect(server.url, autocommit=True)
    return site.configure(database={"url": server.url})


@contextmanager
def base_backup(server):
    """A copy of the data directory, which is not started."""
    with scratch_directory("backup") as home:
        copy = replace(server, data=home / "data", port=free_port())
        source = [f"--host={LOOPBACK}", f"--port={server.port}", f"--username={SUPERUSER}"]
        options = [f"--pgdata={copy.data}", "--checkpoint=fast", "--no-sync"]
        env = {"PGPASSWORD": server.password}
        run([server.bin / "pg_basebackup", *source, *options], cwd=home, env=env, **unprivileged())
        yield copy


@pytest.fixture
def own(tmp_path):
    """A server of its own, whose WAL is flushed only by a synchronous commit."""
    settings = {"wal_writer_delay": "10s", "bgwriter_lru_maxpages": 0, "autovacuum": "off"}
    with throwaway_postgres(fsync="off", **settings) as server:
        site = Site(server.url, tmp_path).configure(purge={"sample": 0})
        yield site.install_log(rows=ROWS), server
        site.db.close()


def test_a_later_run_renders_only_a_sample(site):
    site.install_log(rows=ROWS).archive(last=DAY1)
    assert proven(site.purge(last=DAY1)) == (9, 1)
    assert site.ids() == []


def test_the_run_that_wrote_the_revision_renders_nothing_again(site):
    assert proven(site.install_log(rows=ROWS).run(last=DAY1)) == (10, 0)


@pytest.mark.parametrize(("sample", "rendered"), [(0, 1), (0.5, 5), (1, 10)])
def test_the_sample_can_be_raised_to_every_block(site, sample, rendered):
    site.configure(purge={"sample": sample}).install_log(rows=ROWS).archive(last=DAY1)
    assert proven(site.work_on()) == (10 - rendered, rendered)


def test_what_changes_no_row_keeps_the_digest(site):
    site.install_log(rows=ROWS).archive(last=DAY1)
    for statement in (
        "vacuum (freeze, analyze) log",
        "select from log for update",
        "begin; update log set note = 'rolled back'; rollback",
        "reindex table log",
        "create index on log (note)",
    ):
        site.sql(statement)
    assert proven(site.work_on()) == (9, 1)


def test_after_a_rewrite_every_block_is_rendered_and_the_revision_is_kept(site):
    site.install_log(rows=ROWS).archive(last=DAY1)
    site.sql("vacuum full log")
    assert proven(site.run(last=DAY1)) == (0, 10)
    assert (site.ids(), len(site.manifests())) == ([], 1)


TABLE = """
create type mood as enum ('good', 'bad');
create type pair as (a int, b int);
create table log (id int, at timestamptz not null, tenant int, mood mood, pair pair, a text, b text,
                  seen timestamp, primary key (id, tenant)) partition by list (tenant);
create table first partition of log for values in (1);
create index on log (at);
alter table log add flag text default 'old'"""

DDL = {
    "column added": "alter table log add extra int default 7",
    "column dropped and added": "alter table log drop flag;"
    "alter table log add flag text default 'new'",
    "columns swapped": "alter table log rename a to c; alter table log rename b to a;"
    "alter table log rename c to b",
    "retyped in place": "set timezone = 'UTC'; alter table log alter seen type timestamptz",
    "labels swapped": "alter type mood rename value 'good' to 'x';"
    "alter type mood rename value 'bad' to 'good'; alter type mood rename value 'x' to 'bad'",
    "label replaced": "alter type mood rename value 'good' to 'x';"
    "alter type mood add value 'good' before 'x'",
    "attribute dropped and added": "alter type pair drop attribute b;"
    "alter type pair add attribute b int",
    "altered while detached": "alter table log detach partition first; alter table first drop a;"
    "alter table first add a text; alter table log attach partition first for values in (1)",
}


@pytest.mark.parametrize("change", DDL)
def test_ddl_that_changes_how_a_row_reads_voids_the_digest(site, change):
    site.sql(TABLE)
    site.sql(
        "insert into log select n, %s + n * interval '1 s', 1, 'good', (1, 2)::pair, 'a', 'b', "
        "now() from generate_series(1, 30) n",
        at(DAY1),
    )
    site.install(log={"table": "log", "time_column": "at"}).archive(last=DAY1)
    versions = "select pg_relation_filenode('first'), array_agg((ctid, xmin)::text) from log"
    before, vouched = site.sql(versions), digest(site)

    site.sql(DDL[change])

    assert site.sql(versions) == before
    assert digest(site) != vouched
    assert only(site.purge(last=DAY1), Failed)
    assert len(site.ids()) == 30
    for _ in range(2):
        site.run(last=DAY1)
    assert site.ids() == []
    assert site.records(revision=0) != site.records(revision=1)


def test_a_new_default_voids_the_digest_as_a_virtual_columns_new_expression_must(site):
    vouched = digest(site.install_log())
    site.sql("alter table log alter state set default 'other'")
    assert digest(site) != vouched


def test_a_column_that_reads_as_a_name_is_always_rendered(site):
    site.install_log(rows=ROWS).sql("create table named (); alter table log add subject regclass")
    site.sql("update log set subject = 'named' where id = 15")
    assert proven(site.archive(last=DAY1)) == (0, 10)
    site.sql("alter table named rename to renamed")
    assert only(site.purge(last=DAY1), Failed)
    assert site.ids() == ALL


def test_ids_that_are_given_out_again_after_a_crash_vouch_for_nothing(own):
    site, server = own
    site.sql("alter system set synchronous_commit = off")
    site.sql("select pg_reload_conf()")
    site.sql("checkpoint")
    site.sql("set synchronous_commit = off")
    writer = site.value("select pid from pg_stat_activity where backend_type = 'walwriter'")
    os.kill(writer, signal.SIGSTOP)
    (archived,) = site.sql(REWRITE, "archived")
    site.archive(last=DAY1)  # its commit flushes every version that it saw
    use_up_ids_before(site, site.value("select pg_current_xact_id()::text::int8") + 20)
    ((ctid, xid),) = site.sql(REWRITE, "archived")
    assert only(site.work_on(), Gated)
    os.kill(writer, signal.SIGKILL)
    until(lambda: "automatic recovery in progress" in server.log.read_text())
    until(server.accepts_connections)

    connect(site, server)
    assert site.sql("select ctid::text, xmin::text::int8 from log where id = 15") == [archived]
    use_up_ids_before(site, xid)
    assert site.sql(REWRITE, "kept") == [(ctid, xid)]
    purge_after_a_move(site)
    assert b'"kept"' in stored_lines(site)


@pytest.mark.parametrize("heir", ["promoted standby", "recovered backup"])
def test_an_heir_that_lost_commits_vouches_for_nothing(own, heir):
    site, server = own
    with (standby if heir == "promoted standby" else base_backup)(server) as copy:
        if heir == "promoted standby":
            with psycopg.connect(copy.url, autocommit=True) as follower:
                follower.execute("select pg_promote()")
        use_up_ids_before(site, site.value("select pg_current_xact_id()::text::int8") + 20)
        ((ctid, xid),) = site.sql(REWRITE, "lost")
        site.archive(last=DAY1)
        with serving(copy) if heir == "recovered backup" else psycopg.connect(copy.url):
            use_up_ids_before(connect(site, copy), xid)
            assert site.sql(REWRITE, "kept") == [(ctid, xid)]
            use_up_ids_before(site, xid + 100)
            with site.services() as services:
                set_up(services, moved=True)
            site.work_on(archive=True, gate=False)
            assert b'"kept"' in stored_lines(site)
            purge_after_a_move(site)


def test_evidence_from_before_a_failover_deletes_nothing_after_it(own):
    site, server = own
    site.archive(last=DAY1)
    with standby(server) as copy, Relay(server.port) as relay:
        heir = psycopg.connect(copy.url, autocommit=True)
        heir.execute("select pg_promote()")
        xid = site.value("select pg_current_xact_id()::text::int8") + 20
        use_up_ids_before(site, xid)
        version = site.sql(REWRITE, "note 15")  # the gate renders this, and finds it archived
        site.db.close()
        site.db = heir
        use_up_ids_before(site, xid)
        assert site.sql(REWRITE, "other") == version

        def fail_over():
            relay.target_port = copy.port
            relay.cut()

        site.configure(database={"url": replace(server, port=relay.port).url})
        site.configure(limits={"attempts": 2})
        assert only(site.work_on(purge=True, after={Gated: fail_over}), Failed)
        assert 15 in site.ids()


def test_a_transaction_id_that_has_wrapped_around_vouches_for_nothing(own):
    site, server = own
    version = "select ctid::text, xmin::text::int8 from log where id = 15"
    ((ctid, xid),) = site.sql(version)
    site.archive(last=DAY1)
    vouched = digest(site)
    ((instant,),) = site.sql("delete from log where id = 15 returning at")
    site.sql("vacuum (freeze, index_cleanup on)")
    with base_backup(server) as copy:
        (copy.data / "backup_label").unlink()
        reset = [copy.bin / "pg_resetwal", "--force", "--epoch=1", f"-x{xid}", copy.data]
        run(reset, cwd=copy.data, **unprivileged())
        with serving(copy):
            connect(site, copy).sql("insert into log values (15, %s, 'done', 'note XX')", instant)
            assert (site.sql(version), digest(site)) == ([(ctid, xid)], vouched)
            assert only(site.purge(last=DAY1), Failed)
            assert site.ids() == ALL


def test_after_a_dump_and_reload_every_block_is_rendered(site, postgres):
    site.install_log(rows=ROWS).archive(last=DAY1)
    dump = subprocess.run([postgres.bin / "pg_dump", site.url], capture_output=True, check=True)
    site.sql("drop schema public cascade; create schema public")
    subprocess.run([postgres.bin / "psql", "-q", site.url], input=dump.stdout, check=True)
    assert proven(site.purge(last=DAY1)) == (0, 10)
    assert site.ids() == []


def test_only_the_gate_makes_evidence(site):
    with pytest.raises(TypeError, match="Only the gate"):
        Verified(*[None] * len(Verified.__dataclass_fields__))


@pytest.mark.parametrize("purge", [False, True])
def test_a_run_that_purges_nothing_reads_only_a_sample_of_rows_again(site, purge):
    site.configure(purge={"keep_days": 10_000}).install_log(rows=ROWS)
    assert proven(site.run(last=DAY1, purge=purge)) == (1, 9)


def test_a_day_that_is_released_after_a_sample_passes_the_whole_gate_first(site):
    site.install_log(rows=ROWS).cli("hold", "add", "--from", DAY1, "--to", DAY1, "--reason", "x")

    def release_and_edit():
        site.cli("hold", "release", "--from", DAY1, "--to", DAY1)
        site.sql(REWRITE.replace("15", "95"), "edited")

    outcomes = site.work_on(archive=True, purge=True, after={Gated: release_and_edit})
    assert (proven(outcomes), len(only(outcomes, Failed)), site.ids()) == ((1, 9), 1, ALL)


def test_the_digest_is_the_same_in_whatever_order_the_rows_are_met(site):
    site.install_log(rows=0).configure(limits={"batch_rows": 10})
    backwards = "insert into log (id, at) select 101 - n, %s + n / 5 * interval '1 s' from "
    site.sql(backwards + "generate_series(0, 99) n", at(DAY1))
    site.archive(last=DAY1)
    assert proven(site.work_on()) == (9, 1)
