"""The whole job under exactly the printed roles and the documented S3 policy."""

import os
import secrets
import subprocess
from pathlib import Path

import boto3
import psycopg
import pytest
import yaml
from botocore.config import Config
from botocore.exceptions import ClientError
from psycopg import sql

from retention_assets.admin.grants import Roles, grants_script
from retention_assets.admin.holds import add_hold, list_holds, release_hold
from retention_assets.demo import data
from retention_assets.errors import ConfigError
from retention_assets.ledger.installation import TABLES
from retention_assets.online import Archived, Online
from retention_assets.postgres.replicas import replicas
from retention_assets.store.probe import probe
from tests.support.docs import example
from tests.support.servers import REGION, needs, standby
from tests.support.site import DAY1, DAY2, DAY3, RETENTION, ZONE, at, until

PAGE = "docs/privileges.md"
ODD = '"Odd ""Schema"""."Calls; :x {y}"'
SOURCES = data.SOURCES | {
    "calls": {
        "table": 'Odd "Schema".Calls; :x {y}',
        "time_column": "at",
        "final_when": "state in (select name from final_state)",
    }
}
AUDIT_SQL = f"""with copy as (insert into "Odd ""Schema\""".trail (day) values (%(period)s))
{data.AUDIT_SQL}"""


@pytest.fixture
def tables(site):
    """The example's tables and a partitioned one, in a database that gives PUBLIC nothing."""
    data.create_tables(site.db)
    site.sql(f"""
        revoke all on database {site.db.info.dbname} from public;
        revoke all on schema public from public;
        alter default privileges revoke execute on functions from public;
        create schema "Odd ""Schema\""";
        create table "Odd ""Schema\""".trail (id serial primary key, day date);
        create table final_state as select 'done' as name;
        create table untouched (id int);
        create table {ODD} (id serial, at timestamptz, state text, primary key (id, at))
            partition by range (at);
        create table early partition of {ODD} for values from (minvalue) to ('{at(DAY2)}');
        create table late partition of {ODD} default""")
    for day in (DAY1, DAY2, DAY3):
        data.add_audit_events(site.db, day, ZONE, 12)
        data.add_integration_rows(site.db, day, ZONE, 12, pending=1)
        site.sql(f"insert into {ODD} (at, state) values (%s, 'done'), (%s, 'open')", *[at(day)] * 2)
    return site.configure(sources=SOURCES, purge={"audit_sql": AUDIT_SQL})


def psql(postgres, site, script):
    command = [postgres.bin / "psql", site.url, "--no-psqlrc", "--set", "ON_ERROR_STOP=1"]
    done = subprocess.run(command, input=script, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr


def login(postgres, site, role):
    password = secrets.token_hex(8)
    site.sql(sql.SQL("alter role {} password {}").format(sql.Identifier(role), password))
    return postgres.url_for(site.db.info.dbname, role, password)


def script_for(site, roles):
    with site.services() as services:
        return grants_script(services.database, services.config, roles)


def fresh_roles():
    return Roles(*(f"{name}_{secrets.token_hex(4)}" for name in ("app", "archiver", "purger")))


def privileges(site, role, kinds):
    """The tables of this database on which the role has any of these."""
    query = """select relname from pg_class where relkind in ('r', 'p') and oid >= 16384
               and has_table_privilege(%s, oid, %s)"""
    return {row[0] for row in site.sql(query, role, kinds)}


@pytest.fixture
def limited_keys(s3, bucket, tmp_path):
    """A MinIO user that has the page's policy and nothing else."""
    mc, user, secret = needs("mc"), f"user-{bucket}", secrets.token_hex(16)
    policy = tmp_path / "policy.json"
    policy.write_text(example(PAGE, "json").replace("audit-archive", bucket))
    host = s3.endpoint_url.replace("//", f"//{s3.access_key}:{s3.secret_key}@")
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "MC_HOST_own": host, "MC_UPDATE": "off"}
    for command in (
        ["user", "add", "own", user, secret],
        ["policy", "create", "own", bucket, policy],
        ["policy", "attach", "own", bucket, "--user", user],
    ):
        subprocess.run([mc, "admin", *command], env=env, check=True, capture_output=True)
    return user, secret


def test_the_whole_job_runs_with_the_least_privileges(
    tables, postgres, s3, bucket, limited_keys, monkeypatch, tmp_path
):
    site = tables.configure(
        store={"url": f"s3://{bucket}/production", "endpoint_url": s3.endpoint_url},
        **yaml.safe_load(example(PAGE, "yaml")),
    )
    path = os.pathsep.join([str(Path(RETENTION).parent), str(postgres.bin), os.defpath])
    shell = ["sh", "-ec", example(PAGE, "sh")]
    env = os.environ | {"ADMIN_URL": site.url, "PATH": path, "HOME": str(tmp_path)}
    subprocess.run(shell, cwd=site.file.parent, env=env, check=True)
    application, archiver, purger = (
        login(postgres, site, f"retention_{role}") for role in ("application", "archiver", "purger")
    )
    monkeypatch.setenv("DATABASE_URL", archiver)
    monkeypatch.delenv("PURGE_DATABASE_URL", raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", limited_keys[0])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", limited_keys[1])

    def succeeds(*command):
        done = site.cli(*command)
        assert done.returncode == 0, done.stdout + done.stderr

    # Without the purger's URL, or with the archiver's in its place, nothing goes.
    succeeds("archive", "--to", DAY2)
    assert "PURGE_DATABASE_URL is not set" in str(site.purge("audit", last=DAY1))
    monkeypatch.setenv("PURGE_DATABASE_URL", archiver)
    assert "permission denied" in str(site.purge("audit", last=DAY1))
    assert site.ids("tb_audit_event") == list(range(1, 37))
    assert site.sql("select distinct online_from from retention_window") == [(None,)]

    monkeypatch.setenv("PURGE_DATABASE_URL", purger)
    with site.services() as services:
        add_hold(services, "integration", DAY2, DAY3, "a dispute")
        release_hold(services, "integration", DAY3, DAY3)
        assert [hold.last for hold in list_holds(services, "integration")] == [DAY2]
        assert all(finding.ok for finding in probe(services.store))
    succeeds("run")
    succeeds("verify")
    if site.db.info.server_version >= 150000:
        assert site.value(
            "select has_parameter_privilege('retention_purger', 'wal_compression', 'set')"
        )

    assert site.ids("tb_integration_log") == [*range(12, 25), 36]
    assert site.sql(f"select id from {ODD} order by id") == [(2,), (4,), (6,)]
    assert site.ids("tb_audit_event_resource") == []
    assert site.sql("select actor_id, count(*) from tb_audit_event group by 1") == [
        ("retention_worker", 8)
    ]
    assert site.ids('Odd "Schema".trail') == list(range(1, 9))

    with psycopg.connect(application, autocommit=True) as connection:
        online = Online(site.file)
        assert online.overview(connection, "audit").total == 8
        assert len(online.pending(connection, "calls").items) == 3
        with pytest.raises(Archived):
            online.page(connection, "integration", start=at(DAY1))
        assert connection.execute("select retention_assert_online('audit', now(), null)").fetchone()

    moves_boundary = "update tb_log_archive_source set online_from = null"
    anyone = ["table untouched", "truncate tb_integration_log", "create table mine ()"]
    anyone += [
        "update tb_integration_log set result = 'success'",
        "delete from tb_log_archive_hold",
    ]
    for url, statements in {
        application: [f"delete from {ODD}", "table tb_log_archive_run", moves_boundary],
        archiver: ["delete from tb_audit_event", "update tb_log_archive_event set actor = ''"],
        purger: ["delete from final_state", "update tb_log_archive_hold set reason = ''"],
    }.items():
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in anyone + statements:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(statement)
    assert privileges(site, "retention_application", "insert, update, delete, truncate") == set()
    assert privileges(site, "retention_archiver", "delete, truncate") == set()
    assert privileges(site, "retention_purger", "insert, update") == {"tb_log_archive_checkpoint"}
    assert privileges(site, "retention_purger", "delete, truncate") == {
        "tb_audit_event",
        "tb_audit_event_resource",
        "tb_integration_log",
        "Calls; :x {y}",
    }

    client = boto3.Session(*limited_keys, region_name=REGION).client(
        "s3", endpoint_url=s3.endpoint_url, config=Config(proxies={})
    )
    key = client.list_objects_v2(Bucket=bucket)["Contents"][-1]["Key"]
    for refused in (
        lambda: client.delete_object(Bucket=bucket, Key=key),
        lambda: client.put_object(Bucket=bucket, Key="elsewhere", Body=b""),
        lambda: client.delete_bucket_lifecycle(Bucket=bucket),
    ):
        with pytest.raises(ClientError, match="AccessDenied"):
            refused()


def test_before_setup_it_only_prints_a_script_that_runs_twice(tables, postgres):
    site = tables.configure(database={"ledger_schema": "The $role$ Ledger"})
    names = {"application": "app 'é' \\ $role$", "archiver": 'arch"; --', "purger": "Purger :x {y}"}
    printed = site.cli("setup", "--grants", *(f"--{k}-role={v}" for k, v in names.items()))
    assert (printed.returncode, printed.stderr) == (0, "")
    assert site.sql("select 1 from pg_tables where tablename = any(%s)", list(TABLES)) == []
    assert site.sql("select 1 from pg_roles where rolname = any(%s)", list(names.values())) == []
    for _ in range(2):
        psql(postgres, site, printed.stdout)
    urls = {role: login(postgres, site, name) for role, name in names.items()}
    site.configure(database={"url": urls["archiver"], "purge_url": urls["purger"]})
    site.run("integration")
    assert site.ids("tb_integration_log") == [12, 24, 36]
    with psycopg.connect(urls["application"]) as connection:
        assert Online(site.file).window(connection, "integration").online_from == at(DAY3, 24)


def test_the_archiver_sees_replica_lag(site, postgres):
    roles = fresh_roles()
    psql(postgres, site, script_for(site.install_log(), roles))
    site.configure(database={"url": login(postgres, site, roles.archiver)})
    with standby(postgres), site.services() as services:
        until(lambda: site.sql("select 1 from pg_stat_replication where state = 'streaming'"))
        assert {replica.lag is None for replica in replicas(services.database)} == {False}


def test_an_upsert_that_reads_another_table_gets_what_it_needs(site, postgres):
    site.sql("""create table tally (source text primary key, purges int, team text)
                    partition by list (source);
                create table tally_all partition of tally default;
                create table team as select 'data' as name""")
    statement = """insert into tally select %(source)s, 1, name from team
                   on conflict (source) do update set purges = tally.purges + 1"""
    site.install_log(rows=1, days=(DAY1, DAY2)).configure(purge={"audit_sql": statement})
    roles = fresh_roles()
    psql(postgres, site, script_for(site, roles))
    urls = {"url": roles.archiver, "purge_url": roles.purger}
    site.configure(
        database={name: login(postgres, site, role) for name, role in urls.items()}
    ).run()
    assert site.sql("table tally") == [("log", 2, "data")]


def test_what_would_widen_a_role_is_refused(site):
    site.install_log(rows=1)
    for statement, message in [
        ("delete from log", "may not delete"),
        ("with gone as (delete from log) insert into log (at) values (now())", "may not delete"),
        ("select 1; delete from log", "cannot be planned"),
        ("insert into nowhere values (1)", "cannot be planned"),
    ]:
        with pytest.raises(ConfigError, match=message):
            script_for(site.configure(purge={"audit_sql": statement}), fresh_roles())
    assert site.ids() == [1]
    for name in ("a", "public", "pg_monitor", "", "x" * 64, "new\nline"):
        with pytest.raises(ConfigError, match="role"):
            Roles("a", "b", name)


def test_a_live_restore_by_the_archiver_is_refused_and_leaves_no_hold(site, postgres):
    site.install_log().run()
    roles = fresh_roles()
    psql(postgres, site, script_for(site, roles))
    site.configure(database={"url": login(postgres, site, roles.archiver)})
    done = site.cli("restore", "--source", "log", "--from", DAY1, "--to", DAY1, "--live")
    assert (done.returncode, "may not insert into log" in done.stderr) == (1, True)
    assert site.sql("table tb_log_archive_hold") == site.ids() == []
