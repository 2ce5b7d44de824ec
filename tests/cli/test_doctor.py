import re
import uuid

import pytest
from psycopg.conninfo import make_conninfo
from typer.testing import CliRunner

from retention_assets.cli.main import app
from retention_assets.demo import data
from tests.support.servers import standby
from tests.tables.tables import LOG, PARTS, with_instants

SOURCE = {"table": "log", "time_column": "at"}


def doctor(site):
    """The exit status, and the lines of problems and of advice."""
    result = CliRunner().invoke(app, ["doctor", "--config", str(site.file)], catch_exceptions=False)
    found = (re.findall(rf"^{label} +(.*)", result.output, re.M) for label in ("PROBLEM", "advice"))
    return result.exit_code, *found


def assert_lines(lines, *patterns):
    assert len(lines) == len(patterns), lines
    for line, pattern in zip(lines, patterns, strict=True):
        assert re.search(pattern, line), line


def new_role(site, *privileges):
    """Its name and URL."""
    role = f"role_{uuid.uuid4().hex}"
    site.sql(f"create role {role} login password 'open'")
    for privilege in privileges:
        site.sql(f"grant {privilege} to {role}")
    return role, make_conninfo(site.url, user=role, password="open")


def test_a_sound_installation_passes_and_nothing_is_written(site, s3, bucket):
    site.install_example().use_bucket(s3, bucket)
    s3.client().put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    site.configure(database={"purge_url": site.url}, purge={"audit_sql": data.AUDIT_SQL})
    site.sql("delete from tb_log_archive_source")
    tables = [row[0] for row in site.sql("select relname from pg_stat_user_tables")]
    before = [site.texts(table) for table in tables]
    assert doctor(site) == (0, [], [])
    assert [site.texts(table) for table in tables] == before


def test_before_setup_it_checks_the_rest_and_creates_nothing(site):
    site.sql("create table log (id int primary key, at date)")
    status, problems, advice = doctor(site.configure(sources={"log": SOURCE}))
    assert status == 1
    assert_lines(problems, "ledger: .*retention setup")
    assert_lines(advice, "purge_url", "no index on at")
    assert site.sql("select relname from pg_stat_user_tables") == [("log",)]


def test_advice_alone_passes_and_its_indexes_can_be_pasted(site, monkeypatch):
    monkeypatch.delenv("SOME_HOOK", raising=False)
    site.sql(
        with_instants("""
        create table log (id int primary key, at timestamptz);
        insert into log values (1, null), (2, $start - interval '1 s'), (3, $noon);
        create table part (log_id int);
        insert into part values (3), (4), (null);
        create table note (about int references log);
        create publication everything for table log;
        create publication additions for table part with (publish = 'insert')""")
    )
    site.configure(database={"purge_url": site.url}, alerts={"webhook_url": {"env": "SOME_HOOK"}})
    status, problems, advice = doctor(site.install(log=SOURCE | {"children": PARTS}))
    assert (status, problems) == (0, [])
    others = (
        "Subscribers of everything will delete",
        "log has 1 row with a NULL at",
        "log has 1 row with a time before start_date",
        "part has 2 rows with no parent",
    )
    unset = "alerts.webhook_url: .*SOME_HOOK is not set"
    assert_lines(advice, unset, "log has no index", "part has no index", "note has no", *others)
    for line in advice[1:4]:
        site.sql(line.partition("Run: ")[2])
    assert_lines(doctor(site)[2], unset, *others)


def test_one_run_shows_every_problem(site):
    site.sql(with_instants(LOG))
    site.sql("""
        create table note (about int primary key references log on delete cascade);
        create function react() returns trigger language plpgsql as 'begin return old; end';
        create trigger on_gone after delete on log execute function react();
        create rule also_gone as on delete to note do also notify gone""")
    site.install(log=SOURCE).configure(database={"purge_url": {"env": "NO_SUCH_URL"}})
    site.store.write_text("a file where the directory should be")
    site.configure(
        purge={"audit_sql": "insert into absent values (%(actor)s)"},
        sources={"gone": SOURCE | {"table": "gone"}, "log": SOURCE},
    )
    status, problems, _ = doctor(site)
    assert status == 2
    assert_lines(
        problems,
        "purge_url: .*NO_SUCH_URL",
        "audit_sql: .*absent",
        "gone: tables: .*does not exist",
        "on_gone .*allow_triggers",
        "note_about_fkey .*cascades",
        "^store: ",
    )


def test_each_missing_privilege_is_found_until_none_is_missing(site):
    site.install_log()
    archiver, url = new_role(site, "select on tb_log_archive_version")
    purger, purge_url = new_role(site)
    site.configure(database={"url": url, "purge_url": purge_url})
    status, problems, _ = doctor(site)
    assert status == 1
    assert_lines(problems, "log: .*permission denied for table log.*--grants")

    site.sql(f"grant select on log to {archiver}, {purger}")
    denied = ("purger: .*denied", "archiver's ledger: .*denied", "purger's ledger: .*denied")
    assert_lines(doctor(site)[1], *denied)
    site.sql(f"""
        grant delete on log to {purger};
        grant select, insert, update on all tables in schema public to {archiver}, {purger}""")
    assert doctor(site) == (0, [], [])

    site.sql(f"revoke insert on tb_log_archive_event from {archiver}")
    site.sql("alter table log enable row level security")
    assert_lines(doctor(site)[1], "archiver: .*BYPASSRLS", "purger: .*BYPASSRLS", "archive_event")


def test_a_change_that_the_archive_cannot_follow_is_found(site):
    site.install_log().archive()
    status, problems, _ = doctor(site.configure(timezone="UTC"))
    assert status == 2
    assert_lines(problems, "archived with the timezone Asia/Shanghai")


def test_a_published_table_that_cannot_be_deleted_from_is_found(site):
    site.sql(with_instants(LOG))
    site.sql("create table part (log_id int); create publication everything for all tables")
    status, problems, _ = doctor(site.install(log=SOURCE | {"children": PARTS}))
    assert status == 1
    assert_lines(problems, "purger: .*part.*replica identity")


def test_the_store_is_checked_though_the_database_refuses_us(site, s3):
    site.install_log().use_bucket(s3, "no-such-bucket")
    site.configure(database={"url": make_conninfo(site.url, password="hunter2")})
    status, problems, _ = doctor(site)
    assert status == 1
    assert_lines(problems, "database.url: .*authentication failed", "store: list: .*no-such-bucket")
    assert "hunter2" not in str(problems)


def test_a_standby_whose_lag_is_hidden_is_named(site, postgres):
    site.install_log()
    role, url = new_role(site, "all on all tables in schema public")
    site.configure(database={"url": url, "purge_url": url})
    with standby(postgres) as follower:
        assert_lines(doctor(site)[2], "^standby .*pg_read_all_stats")
        site.sql(f"grant pg_read_all_stats to {role}")
        assert doctor(site) == (0, [], [])
        site.configure(database={"url": make_conninfo(url, port=follower.port)})
        assert "This is a standby" in doctor(site)[1][0]


def test_a_name_that_the_terminal_cannot_show_is_escaped(site, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    site.sql("create table größe (id int primary key, at date)")
    result = site.install(log=SOURCE | {"table": "größe"}).cli("doctor")
    assert result.returncode == 0, result.stderr
    assert r"gr\xf6\xdfe" in result.stdout


@pytest.mark.parametrize("content", ["sources: [", "start_date: 2026-08-01"])
def test_a_bad_file_ends_with_status_2(site, content):
    site.file.write_text(content)
    result = site.cli("doctor")
    assert result.returncode == 2
    assert "retention.yaml, line 1" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_name_in_the_catalog_cannot_drive_the_terminal(site):
    site.install_log(rows=1).sql('create table "x\x1b[2J" (at timestamptz)')
    site.sql('create publication "p\x1b[2J" for table log')
    listing = CliRunner().invoke(app, ["init", "--database-url", site.url]).output
    for shown in (listing, " ".join(doctor(site)[2])):
        assert r"\x1b[2J" in shown
        assert "\x1b" not in shown
