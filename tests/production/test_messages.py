"""Common faults work, or name their cause and cure, in `doctor` and in a run."""

import re

import psycopg
import pytest
from typer.testing import CliRunner

from retention_assets.cli.main import app
from retention_assets.errors import RetentionError
from tests.support.docs import example
from tests.support.site import DAY1, Site


def doctor(site, *options):
    arguments = ["doctor", *options, "--config", str(site.file)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def run_errors(site):
    try:
        return " ".join(str(each.error) for each in site.run(last=DAY1) if hasattr(each, "error"))
    except RetentionError as error:
        return str(error)


def both_say(site, *phrases, never="\0"):
    problems = " ".join(line for line in doctor(site).splitlines() if line.startswith("PROBLEM"))
    for text in (problems, run_errors(site)):
        assert all(phrase in text for phrase in phrases), text
        assert never not in text


def with_query(url, query):
    return f"{url}{'&' if '?' in url else '?'}{query}"


@pytest.mark.parametrize(
    "query", ["schema=public", "pgbouncer=true&connection_limit=1&sslmode=disable"]
)
def test_parameters_for_other_clients_are_ignored(site, query):
    site.configure(database={"url": with_query(site.url, query)}).install_log()
    assert "Problems: 0" in doctor(site)
    assert (run_errors(site), site.ids()) == ("", [])


@pytest.mark.parametrize(
    ("url", "phrase"),
    [
        ("postgresql://u:Zq7@127.0.0.1:1/db?schema=app", "`table: app.log`"),
        ("postgresql://u:Zq7@127.0.0.1:1/db?sslaccept=strict", "`sslaccept`"),
        ("postgresql://u:Zq7%de1Q@127.0.0.1:1/db", "%25"),
        ("postgresql://u:Zq7%00@127.0.0.1:1/db?schema=public", "%25"),
        ("postgresql://u:1/x?Zq7=1@127.0.0.1:1/db", "percent-encode"),
        ("postgresql://u@127.0.0.1:1/db?password=a&Zq7=b", "percent-encode"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(site, url, phrase):
    both_say(site.install_log().configure(database={"url": url}), phrase, never="Zq7")


def test_a_database_that_was_made_read_only(site):
    site.install_log()
    site.sql(f"alter database {site.db.info.dbname} set default_transaction_read_only = on")
    both_say(site, "default_transaction_read_only", "disk", never="primary")
    assert len(site.ids()) == 30


@pytest.mark.parametrize("level", ["row", "statement"])
def test_an_append_only_trigger_is_named_and_the_recipe_cures_it(site, use_least_privileges, level):
    site.install_log(allow_triggers=["append_only"])
    site.sql(f"""
        create function reject_change() returns trigger language plpgsql as
            $$ begin raise exception 'keep %', old.note; end $$;
        create trigger append_only before update or delete on log
            for each {level} execute function reject_change();
        create table other (id int);
        create trigger unrelated before delete on other execute function reject_change()""")
    roles = use_least_privileges()
    both_say(site, "trigger append_only on log", "Append-only tables", never="note ")
    assert "unrelated" not in run_errors(site)

    recipe = example("docs/tables.md", "sql", "Append-only tables")
    site.sql(recipe.replace("retention_purger", roles.purger))
    with pytest.raises(Exception, match="keep note"):
        site.sql("delete from log")
    assert "append_only" not in doctor(site)
    assert (run_errors(site), site.ids()) == ("", [])


def test_a_directory_bucket_is_refused(site, s3):
    both_say(site.install_log().use_bucket(s3, "logs--use1-az4--x-s3"), "general purpose bucket")


def test_doctor_advises_versioning(site, s3, bucket):
    site.install_log().use_bucket(s3, bucket)
    assert "advice  store: versioning" in doctor(site)
    s3.client().put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    assert "versioning" not in doctor(site)


def test_doctor_leads_with_problems_and_folds_what_passes(site):
    site.install_log().store.write_text("a file where the directory should be")
    labels = [line.split()[0] for line in doctor(site).splitlines() if line]
    assert labels == ["PROBLEM", "advice", "note", "ok", "Problems:"]
    assert "ok      log: purger: may delete" in doctor(site, "--all")


def test_row_security_that_an_event_trigger_puts_on_the_ledger(site, use_least_privileges):
    site.sql("""
        create function secure() returns event_trigger language plpgsql as $$
        declare t text;
        begin
            for t in select object_identity from pg_event_trigger_ddl_commands()
                     where object_type = 'table' and object_identity <> 'public.log'
            loop execute format('alter table %s enable row level security', t); end loop;
        end $$;
        create event trigger secure on ddl_command_end when tag in ('CREATE TABLE')
            execute function secure()""")
    site.install_log()
    roles = use_least_privileges()
    both_say(site, "ow-level security", "BYPASSRLS")
    site.sql(f"alter role {roles.archiver} bypassrls")  # holds are still hidden from the purger
    both_say(site, "ow-level security", "BYPASSRLS")
    assert len(site.ids()) == 30
    site.sql(f"alter role {roles.purger} bypassrls")
    assert (run_errors(site), site.ids()) == ("", [])


@pytest.mark.parametrize(
    ("encoding", "byte", "table"), [("SQL_ASCII", "351", "log"), ("WIN1252", "201", "part")]
)
def test_text_that_is_not_utf8_is_located_but_not_quoted(postgres, tmp_path, encoding, byte, table):
    name = f"legacy_{encoding.lower()}"
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f"create database {name} encoding {encoding} locale 'C' template template0")
    site = Site(with_query(postgres.url_for(name), "client_encoding=UTF8"), tmp_path)
    with site.db:
        site.sql("create table part (id int primary key, note text)")
        site.sql("insert into part select n, 'café' from generate_series(1, 30) n")
        site.install_log(children={"parts": {"table": "part", "join": {"id": "id"}}})
        site.sql(f"update {table} set note = E'hidden\\{byte}' where id = 17")
        both_say(site, f"column note of {table}", never="hidden")

        *_, query = re.search("`(.*)`", run_errors(site))[1].split("; ")
        assert site.sql(query.replace("*", "id")) == [(17,)]
        site.sql(f"update {table} set note = 'café' where id = 17")
        assert (run_errors(site), site.ids()) == ("", [])
