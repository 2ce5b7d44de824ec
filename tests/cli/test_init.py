import re
from datetime import timedelta

import pytest
from psycopg.sql import Identifier, Literal
from typer.testing import CliRunner

from retention_assets.admin.doctor import examine
from retention_assets.admin.setup import set_up
from retention_assets.cli.main import app
from retention_assets.demo import data
from retention_assets.errors import ConfigError
from retention_assets.run.outcomes import Failed
from tests.support.site import DAY1, DAY2, DAY3, ZONE, only
from tests.tables.tables import LOG, with_instants


@pytest.fixture
def init(site, monkeypatch):
    """Creates tables, and runs the command with the database in DATABASE_URL."""
    monkeypatch.setenv("DATABASE_URL", site.url)
    site.sql(f"alter database {site.db.info.dbname} set timezone = '{ZONE}'")

    def init(script, *arguments):
        site.sql(with_instants(script))
        command = ["init", *arguments, "--config", str(site.file)]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return init


def edit(site, old, new):
    text = site.file.read_text(encoding="utf-8")
    assert old in text
    site.file.write_text(text.replace(old, new, 1), encoding="utf-8")


def rules(site):
    """The rule in force, if there is one, and those in comments."""
    return re.findall(r"final_when: (\S.*)", site.file.read_text(encoding="utf-8"))


def purge_everything(site):
    edit(site, "enabled: false", "enabled: true")
    edit(site, "# keep_days: 30", "keep_days: 0")
    with site.services() as services:
        set_up(services)
    assert [f.text for f in examine(site.config) if f.level == "problem"] == []
    assert not only(site.run(), Failed)


def test_the_file_works_as_written_and_deletes_nothing(site, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", site.url)
    data.create_tables(site.db)
    data.add_audit_events(site.db, DAY1, ZONE, 5)
    data.add_integration_rows(site.db, DAY2, ZONE, 9, 2)
    init = ("init", "--timezone", ZONE, "tb_audit_event", "--table", "tb_integration_log")
    for arguments in (init, ["setup"], ["doctor"], ["run"]):
        result = site.cli(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr

    assert [site.config.first_day(name) for name in site.config.sources] == [DAY1, DAY2]
    assert site.config.source("tb_integration_log").final_when.startswith("result in ")
    assert site.manifests(DAY2, "tb_integration_log")[0]["pending_count"] == 2
    events = site.records(DAY1, "tb_audit_event")
    assert [len(event["tb_audit_event_resource"]) for event in events] == [2] * 5
    assert len(site.records(DAY2, "tb_integration_log")) == 9
    assert (len(site.ids("tb_audit_event")), len(site.ids("tb_integration_log"))) == (5, 9)


def test_children_follow_foreign_keys_but_not_those_of_rows_that_live_on(site, init):
    output = init(
        f"""{LOG} alter table log add cause int references log, add unique (id, at);
        create table state (id int primary key, log_id int references log on delete cascade);
        create table line (log_id int references log on delete cascade,
                           state_id int not null references state on delete cascade);
        create table pair (a timestamptz not null, b int not null,
                           foreign key (b, a) references log (id, at));
        create table invoice (log_id int references log);
        create table bookmark (state_id int references state on delete set null);
        create table run (id int primary key, at date, log_id int references log)""",
        *("log", "run", "public.log"),
    )
    assert list(site.config.sources) == ["log", "run"]
    line = {"line": {"table": "line", "join": {"state_id": "id"}}}
    assert site.config.source("log").model_dump(exclude_defaults=True)["children"] == {
        "state_2": {"table": "state", "join": {"log_id": "id"}, "children": line},
        "pair": {"table": "pair", "join": {"b": "id", "a": "at"}},
    }
    assert "stays online while invoice refers to it" in site.file.read_text()
    assert output.count("Check the child on line") == 1
    assert "See allow_set_null on line" in output
    edit(site, "# allow_set_null", "allow_set_null")
    edit(site, "#   - bookmark_", "  - bookmark_")
    site.sql("insert into invoice values (3); insert into state values (1, 4)")
    purge_everything(site)
    assert (site.ids(), site.ids("state")) == ([3], [])


@pytest.mark.parametrize(
    ("columns", "chosen", "others"),
    [
        ("updated_at timestamptz, created_at timestamptz", "created_at", ["updated_at"]),
        ('"expiresAt" date, "seenAt" date, total int', "seenAt", ["expiresAt"]),
        ("a date, b date unique, start_ms bigint, time_ms bigint", "b", ["a", "time_ms"]),
    ],
)
def test_the_time_column_is_the_one_that_does_not_change(site, init, columns, chosen, others):
    init(f"create table log (id int primary key, {columns})", "log")
    assert site.config.source("log").time_column == chosen
    assert re.findall(r"# time_column: (\w+)", site.file.read_text()) == others
    assert site.config.start_date == DAY3


@pytest.mark.parametrize(
    ("kind", "value", "key", "answer"),
    [
        ("timestamp", "$noon at time zone 'UTC'", "time_zone", "UTC"),
        ("bigint", "extract(epoch from $noon + interval '2 days') * 1000", "time_unit", "ms"),
    ],
)
def test_the_file_is_refused_until_a_zone_or_unit_is_filled_in(
    site, init, kind, value, key, answer
):
    script = (
        f"create table log (id int primary key, ts {kind}); insert into log values (1, {value})"
    )
    line = re.search(rf"Fill in {key} on line (\d+)", init(script, "log"))[1]
    with pytest.raises(ConfigError, match=f"line {line}: sources.log.{key}: the value is empty"):
        site.services()
    edit(site, f"{key}:  #", f"{key}: {answer}  #")
    purge_everything(site)
    assert site.ids() == []


def test_what_the_table_lacks_is_left_to_fill_in(site, init):
    output = init("create table log (id int unique, note text)", "log")
    assert re.findall(r"Fill in (\w+)", output) == ["time_column"]


def test_a_unique_index_is_the_key_and_placeholder_times_are_no_start(site, init):
    init(
        """create table log (id int not null unique, at timestamptz);
           insert into log values (1, 'epoch'), (2, '-infinity'), (3, null), (4, $start)""",
        *("log", "--timezone", "UTC"),
    )
    assert site.config.source("log").key == ("id",)
    assert (site.config.timezone, site.config.start_date) == ("UTC", DAY1 - timedelta(1))


def test_rules_list_the_final_values(site, init):
    output = init(
        """create type step as enum ('queued', 'in_progress', 'done', 'it''s: over');
           create table log (id int primary key, at timestamptz, step step, status text,
                             "Paid" bool, is_running bool, finished_at timestamptz,
                             email text, result text);
           insert into log (id, at, status, email, result)
           select n, $noon, (array['pending', 'ok', 'failed'])[n % 3 + 1], 'a@example.com', n
           from generate_series(1, 30) n""",
        "log",
    )
    assert rules(site) == [
        "\"step in ('done', 'it''s: over')\"  # not queued, in_progress",
        "status in ('failed', 'ok')  # not pending",
        '"\\"Paid\\""',
        "not is_running",
        "finished_at is not null",
    ]
    assert "Fill in final_when" in output
    edit(site, "final_when:  # FILL IN", "#")
    assert site.config.source("log").final_when is None
    edit(site, "# final_when: status", "final_when: status")
    purge_everything(site)
    assert site.ids() == [*range(3, 31, 3)]


def test_a_clear_rule_is_in_force_and_keeps_states_that_no_row_had_yet(site, init):
    output = init(
        """create table log (id int primary key, at timestamptz, result text, mail_status text);
           insert into log values (1, $noon, 'success', 'delivered')""",
        "log",
    )
    assert "Check final_when on line" in output
    site.sql(
        with_instants("""insert into log
            values (2, $noon, 'pending', 'delivered'), (3, $noon, 'success', 'queued')""")
    )
    purge_everything(site)
    assert site.ids() == [2, 3]


@pytest.mark.parametrize(
    ("column", "values", "offered"),
    [
        ("status text", "'ok', 'paused'", "status in ('ok', 'paused')"),
        ("status text", "'pending'", "status in (...)  # not pending"),
        ("status text", "null", "status in (...)"),
        ("state int", "0, 1", "state in ('0', '1')"),
        ("processed bool", "true", "processed"),
        ("finished_at date", "null::date", "finished_at is not null"),
    ],
)
def test_where_pending_rows_cannot_be_told_the_file_is_refused_until_a_rule_is_chosen(
    site, init, column, values, offered
):
    output = init(
        f"""create table log (id serial primary key, at timestamptz, {column});
            insert into log ({column.split()[0]}) select unnest(array[{values}])""",
        "log",
    )
    assert rules(site) == [offered]
    line = re.search(r"Fill in final_when on line (\d+)", output)[1]
    with pytest.raises(ConfigError, match=f"line {line}: sources.log.final_when: .* empty"):
        site.services()


def test_with_no_sign_of_pending_rows_every_row_is_final(site, init):
    output = init(
        """create type level as enum ('warning', 'error');
           create table log (id int primary key, at date, level level, by_admin bool)""",
        "log",
    )
    assert rules(site) == ["level in ('warning', 'error')", "by_admin"]
    assert site.config.source("log").final_when is None
    assert "final_when" not in output


def test_statistics_add_the_values_that_the_sample_misses(site, init):
    init(
        """create table log (id int primary key, at date, state char(8));
           insert into log select n, null, case when n > 10000 then 'late' else 'early' end
           from generate_series(1, 10100) n;
           analyze log""",
        "log",
    )
    assert rules(site) == ["state in ('early', 'late')"]


@pytest.mark.parametrize(
    "name",
    [
        "null",
        "a: b #c",
        "x\nenabled: true",
        ' "it\'s" \\ ',
        "审计\u2028\xa0\u2019\U0001f600",
        "*{a,%s}.",
        "1.000",
    ],
)
def test_any_name_or_value_stays_text(site, init, name):
    schema, table, time, state, part = (
        Identifier(name + ending).as_string() for ending in ("", "", "t", " state", "p")
    )
    init(
        f"""create schema {schema};
        create table {schema}.{table} ({table} int primary key, {time} timestamptz, {state} text);
        create table {part} ({table} int references {schema}.{table} on delete cascade);
        insert into {schema}.{table}
        values (1, $noon, {Literal(name).as_string()}), (2, $noon, null);
        insert into {part} values (1), (2)""",
        f"{name}.{name}",
    )
    edit(site, "final_when:  # FILL IN", "#")
    edit(site, "# final_when:", "final_when:")
    purge_everything(site)
    assert site.sql(f"select {table} from {schema}.{table}") == [(2,)]
    assert site.sql(f"select {table} from {part}") == [(2,)]


@pytest.mark.parametrize(
    ("exported", "variable"), [("", "DATABASE_URL"), ("dbname=other", "RETENTION_DATABASE_URL")]
)
def test_a_password_is_never_written(site, init, postgres, monkeypatch, exported, variable):
    monkeypatch.setenv("DATABASE_URL", exported)
    output = init(LOG, "log", "--database-url", site.url)
    assert postgres.password not in output + site.file.read_text()
    assert f"Export the URL as {variable}" in output
    assert site.config.database.url.env == variable


def test_a_url_without_a_password_is_written_in_place(site, init, postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    url = site.url.replace(f":{postgres.password}", "")
    init(LOG, "log", "--database-url", url)
    assert site.config.database.url.reveal() == url


def test_a_file_is_never_overwritten(site, init):
    site.file.write_text("mine")
    with pytest.raises(ConfigError, match="exists"):
        init(LOG, "log")
    assert site.file.read_text() == "mine"


def test_what_cannot_be_a_source_writes_nothing(site, init, monkeypatch):
    with pytest.raises(ConfigError, match="recent is a view"):
        init(f"{LOG} create view recent as select * from log", "log", "recent")
    with pytest.raises(ConfigError, match=r"Did you mean public\.log"):
        init("select", "LOG")
    monkeypatch.delenv("DATABASE_URL")
    with pytest.raises(ConfigError, match="--database-url"):
        init("select", "log")
    assert not site.file.exists()


def test_with_no_table_it_lists_the_likely_ones(site, init):
    site.install_log()
    site.file.unlink()
    output = init("""
        create table country (code text);
        create view recent as select * from log;
        create schema app;
        create table app.event (id int, seen_at date) partition by hash (id);
        create table event_0 partition of app.event for values with (modulus 1, remainder 0);
        insert into app.event select generate_series(1, 9000)""")
    listed = re.findall(r"^  (\S+) .* (\S+)$", output, re.MULTILINE)
    assert listed == [("app.event", "seen_at"), ("log", "at")]
    assert not site.file.exists()


def test_the_time_zone_is_the_databases(site, init):
    output = init(f"{LOG} alter database {site.db.info.dbname} set timezone = 'Asia/Tokyo'", "log")
    assert site.config.timezone == "Asia/Tokyo"
    assert "cannot change" in output


@pytest.mark.parametrize("zone", ["'UTC+8'", "8", "'CET-1CEST,M3.5.0,M10.5.0/3'"])
def test_a_database_zone_with_no_iana_name_needs_the_option(site, init, zone):
    with pytest.raises(ConfigError, match="--timezone"):
        init(f"{LOG} alter database {site.db.info.dbname} set timezone = {zone}", "log")
    init("select", "log", "--timezone", "Europe/Berlin")
    assert site.config.timezone == "Europe/Berlin"


def test_columns_that_look_like_secrets_are_pointed_out(site, init):
    output = init(
        """create table log (token text primary key, at date, password_hash text, "apiKey" text,
                             token_type text, prompt_tokens int, has_password bool, secretary text);
           create table part (token text references log on delete cascade, client_secret bytea)""",
        "log",
    )
    assert output.count("look like secrets") == 2
    suggested = re.findall(r"#   - (\w+)", site.file.read_text())
    assert suggested == ["password_hash", "apiKey", "client_secret"]
