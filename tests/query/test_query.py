import json
import os
import shutil
import subprocess
from datetime import timedelta

import pytest
import yaml

from retention_assets import query
from retention_assets.errors import ConfigError, Damage, RetentionError
from retention_assets.history.output import fetch_frame
from retention_assets.history.query import Question
from tests.journal.support import later
from tests.query.support import ask, copy_to_parquet, glob
from tests.restore.support import install_family, reseal, run
from tests.restore.test_first_release import EXPECTED, FIRST, FIXTURE, LAST
from tests.support.docs import example
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at
from tests.support.tamper import flip_byte
from tests.support.terminal import on_a_terminal

PAGE = "docs/reading-archives.md"


@pytest.fixture
def log(site):
    """Three days of 25 records, in blocks of 10."""
    run(site.install_log(rows=25, days=(DAY1, DAY2, DAY3)))
    return site


@pytest.mark.parametrize("store", ["directory", "bucket"])
def test_each_record_counts_once_over_all_revisions_without_a_database(site, store, request):
    if store == "bucket":
        site.use_bucket(*map(request.getfixturevalue, ("s3", "bucket")))
    site.install_example(rows=25, pending=3, days=(DAY1, DAY2))
    results = dict(site.sql("select id, result from tb_integration_log"))
    run(site)
    stuck = site.ids("tb_integration_log")
    site.sql("update tb_integration_log set result = 'failure' where id <> %s", stuck[0])
    run(site)
    site.configure(database={"url": {"env": "RETENTION_TEST_UNSET_URL"}})
    expected = sorted((results | dict.fromkeys(stuck[1:], "failure")).items())
    assert ask(site, "select id, result from integration order by id") == expected


def test_the_first_release_s_archive_can_be_queried(site):
    shutil.copytree(FIXTURE / "store", site.store)
    site.configure(**yaml.safe_load((FIXTURE / "settings.yaml").read_bytes()))
    for source in ("log", "odd"):
        assert len(ask(site, f"from {source}", FIRST, LAST)) == len(EXPECTED[source])
    ids = sorted(int(row[1:].partition(",")[0]) for row in EXPECTED["log"])
    assert ask(site, "select id from log order by id") == [(each,) for each in ids]


def test_children_are_nested_lists(site):
    run(install_family(site, rows=3))
    sql = """select id, item.sku, len(item.tags), item.tags[1].tag
             from log, unnest(items) as u(item) where id = 2 order by all"""
    assert ask(site, sql) == [(2, "sku 1", 2, "twice"), (2, "sku 2", 2, "twice")]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select count(*) from log", 75),
        ("select count(*) from log a join log b on a.id = b.id + 1 and a.note < b.state", 0),
        ("select count(*) from log a join LOG b using (note)", 225),
        ("select count(*) from log natural join log b", 75),
        ("select count(*) from (from log union all from log)", 150),
        (
            "with x as (from log) select max(note) from x where id > (select avg(id) from x)",
            "note 9",
        ),
        ("select max(d) from log t(a, b, c, d); -- the last", "note 9"),
        ('select max(note) as "é;" from log -- é;', "note 9"),
        ("select 'é' || max(note) from log;;", "énote 9"),
        ("select max(l.note) from (select log as l from log)", "note 9"),
        ("select count(columns('no.*')) from query_table('log')", 75),
        ("select done from (pivot (select state from log) on state in ('done'))", 75),
        ("select id from log limit 1 offset 30", 31),
        ("select max(count) from (summarize log)", 75),
        ("show tables", "log"),
        (f"""select count(*) from log where "at" < '{DAY1} 12:00:03'""", 2),
    ],
)
def test_sql_of_every_shape_sees_all_that_it_needs(shared_log, sql, expected):
    assert ask(shared_log, sql)[0] == (expected,)


def test_damage_fails_the_query_and_leaves_an_old_file_alone(log, tmp_path):
    flip_byte(log.files(DAY3, kind="jsonl.gz")[0], -12)
    (out := tmp_path / "out").mkdir()
    for name in ("a.csv", "a.jsonl", "a.parquet"):
        (out / name).write_text("old")
        with pytest.raises(RetentionError, match=str(DAY3)):
            query("from log", config=log.file, output=out / name)
    assert [path.read_text() for path in out.iterdir()] == ["old"] * 3
    failed = log.cli("query", "from log")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert ask(log, "select count(*) from log", DAY1, DAY2) == [(50,)]


@pytest.mark.parametrize("digest", ["compressed_sha256", "final_sha256"])
def test_a_query_that_stops_early_has_verified_what_it_read(log, digest):
    """The second is all that format 1 has. The object's own SHA-256 comes only at its end."""

    def edit(fields):
        fields["blocks"][0] |= {"compressed_sha256": None, digest: "0" * 64}

    shutil.rmtree(log.files()[0].parents[1] / "journal")
    reseal(log.files(DAY3)[0], edit)
    with pytest.raises(Damage, match="SHA-256 of a block"):
        ask(log, "from log limit 1", DAY3, DAY3)


def test_a_day_that_was_removed_is_damage_and_not_a_gap(log):
    shutil.rmtree(log.files(DAY2)[0].parent)
    with pytest.raises(RetentionError, match=str(DAY2)):
        ask(log, "select count(*) from log")


def test_a_source_that_the_query_does_not_name_is_not_read(site):
    run(site.install_example(rows=3, days=[DAY1]))
    flip_byte(site.files(source="audit")[0])
    sql = "with audit as (select 1 as audit) select count(audit) from integration, audit"
    answer = query(sql, config=site.file)
    assert (answer.frame.iloc[0, 0], list(answer.coverage)) == (3, ["integration"])


def test_the_answer_says_what_it_covers_and_warns_of_the_rest(site):
    site.install_log(rows=2, days=(DAY1, DAY2, DAY3))
    for day in (DAY1, DAY3):
        site.archive(first=day, last=day)
    before = DAY1 - timedelta(2)
    done = site.cli("query", "select count(*) as n from log", "--from", before, "--to", TODAY)
    assert (done.returncode, done.stdout) == (0, "n\n4\n")
    assert f"leaves out {before} to {DAY1 - timedelta(1)}, {DAY2}, {TODAY}:" in done.stderr
    assert f"log: covers {DAY1}, {DAY3} (2 days, 4 records)." in done.stderr
    assert query("from log", DAY3, DAY3, site.file).warnings == []
    tomorrow = Question("from log", site.config, DAY3, **later(1))
    tomorrow.ask(fetch_frame)
    assert f"leaves out {TODAY}: not archived" in tomorrow.warnings[0]
    with pytest.raises(ConfigError, match="nothing for log"):
        query("from log", DAY2, DAY2, site.file)


def test_vanished_records_are_included_and_counted(site):
    site.install_log(rows=3).archive()
    site.sql("delete from log where id = 2")
    site.archive(first=DAY1, last=DAY1, reverify=True)
    answer = query("from log", config=site.file)
    assert (answer.rows, answer.coverage["log"].vanished) == (3, 1)


def test_equal_rows_of_a_table_with_no_key_each_count(site, tmp_path):
    site.sql("create table log (at timestamptz, body text)")
    site.install(log={"table": "log", "time_column": "at"})
    for rows in (2, 3):
        site.sql("insert into log select %s, 'same' from generate_series(1, %s)", at(DAY1), rows)
        run(site)
    copy_to_parquet(site)
    assert ask(site, "select body from log") == glob(tmp_path / "lake", "body") == [("same",)] * 5


def test_a_column_that_was_omitted_on_some_days_is_named(site, tmp_path):
    run(site.install_log(rows=1, days=(DAY1, DAY2)), last=DAY1)
    site.settings["sources"]["log"]["omit_columns"] = ["note"]
    run(site.configure())
    copy_to_parquet(site)
    both = ask(site, "select id, note from log")
    assert both == glob(tmp_path / "lake", "id, note") == [(1, "note 1"), (2, None)]
    (warning,) = query("from log", config=site.file).warnings
    assert warning == "log.note is NULL on the days when omit_columns left it out."
    later = query("from log", DAY2, DAY3, site.file)
    assert (list(later.frame), later.warnings) == (["id", "at", "state"], [])


@pytest.mark.parametrize(
    ("sql", "status", "said"),
    [
        ("selec 1", 2, "syntax error"),
        ("", 2, "one SELECT"),
        ("select 1; select 2", 2, "one SELECT"),
        ("delete from log", 2, "one SELECT"),
        ("from logs", 2, "no source 'logs'. Use one of: log"),
        ("from other.log", 2, "other"),
        ("select nope from log", 2, '"nope" not found'),
        ("from read_csv('retention.yaml')", 2, "reads no file"),
        ("select note::int from log", 1, "note 1"),
    ],
)
def test_a_mistake_in_the_sql_is_named(shared_log, sql, status, said):
    with pytest.raises(RetentionError, match=said) as caught:
        ask(shared_log, sql)
    assert caught.value.exit_status == status


def test_duckdb_may_load_nothing_and_reach_nothing(shared_log):
    names = "enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"
    sql = "select " + ", ".join(f"current_setting('{name}')" for name in names)
    assert ask(shared_log, sql) == [(False, False, False)]


def test_an_output_that_cannot_be_written_is_refused(shared_log, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for name, said in (("a.xlsx", "format"), ("no/a.csv", "No such"), ("folder.csv", "regular")):
        with pytest.raises(ConfigError, match=said):
            query("from log", config=shared_log.file, output=tmp_path / name)
    with pytest.raises(ConfigError, match="amount of memory"):
        query("from log", config=shared_log.file, memory="lots")


def test_a_terminal_gets_a_table_that_no_value_can_drive(site):
    site.install_log(rows=101).sql("update log set note = %s", "\x1b]0;x\x07[red]")
    site.archive()
    for sql in ("select id, note from log", "from log, log b", "select note::int from log"):
        shown = on_a_terminal(site.command("query", sql), COLUMNS="60", TERM="dumb")
        assert r"\x1b]0;x\x07[red]" in shown
        assert "\x1b]" not in shown
        assert ("Only the first 100 rows" in shown) == ("::int" not in sql)


def test_the_examples_of_the_manual_work(site, tmp_path, monkeypatch):
    site.install_example(rows=50, days=[DAY1])
    run(site)
    monkeypatch.setenv("RETENTION_CONFIG", str(site.file))
    monkeypatch.chdir(tmp_path)

    def dated(code):
        return code.replace("2026-08-01", str(DAY1)).replace("2026-08-03", str(DAY3))

    script = dated(example(PAGE, "sh", "With SQL")).replace("retention", site.command()[0])
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    (line,) = (tmp_path / "user-42.jsonl").read_text().splitlines()
    assert json.loads(line)["actor_id"] == "user-42"
    exec(dated(example(PAGE, "python", "From Python")), names := {})
    assert names["answer"].frame["failures"].sum() == 1


def test_the_command_imports_neither_pandas_nor_numpy(shared_log):
    done = shared_log.cli("query", "from log", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.returncode, done.stdout.count("\n")) == (0, 76)
    assert "pyarrow.lib" in done.stderr
    assert "pandas.core" not in done.stderr
    assert "numpy._core" not in done.stderr


def test_a_source_with_no_archive_yet_fails_only_a_query_that_names_it(site):
    site.install_example(rows=1, days=[DAY1]).archive("audit", last=DAY1)
    for listing in ("show tables", "SHOW ALL TABLES;"):
        assert query(listing, config=site.file).frame["name"].tolist() == ["audit"]
    assert query("from audit where action <> 'information_schema'", config=site.file).rows == 1
    with pytest.raises(ConfigError, match="nothing for integration"):
        query("from integration where provider <> 'information_schema'", config=site.file)
