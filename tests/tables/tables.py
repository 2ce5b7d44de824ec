"""Purges DAY1 of tables whose rows say, in a column `due`, whether they must go."""

import json
import uuid
from collections import defaultdict
from dataclasses import astuple

from psycopg import sql
from psycopg.conninfo import make_conninfo
from typer.testing import CliRunner

from retention_assets.admin.grants import Roles, grants_script
from retention_assets.cli.main import app
from retention_assets.ledger.installation import install
from retention_assets.postgres.database import Transaction
from retention_assets.run.outcomes import Failed, Purged
from tests.support.site import DAY1, DAY2, at, only

LOG = """
create table log (id int primary key, at timestamptz not null, due bool, state text default 'done');
create index on log (at);
insert into log select n, $noon + (n / 26) * interval '1 day' + n * interval '1 s', n < 26
from generate_series(1, 30) n;"""
"""Rows 1 to 25 are of DAY1, which makes three blocks, and 26 to 30 of DAY2."""

ANY_CASE = """
create collation any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"""


def child(table, join, **children):
    return {"table": table, "join": join, "children": children}


PARTS = {"parts": child("part", {"log_id": "id"})}


def with_instants(script):
    """`$start`, `$noon` and `$end` stand for those instants of DAY1."""
    for name, instant in {"start": at(DAY1, 0), "noon": at(DAY1), "end": at(DAY2, 0)}.items():
        script = script.replace(f"${name}", f"'{instant}'::timestamptz")
    return script


def _text(row):
    return json.dumps(row, sort_keys=True)


class Tables:
    def __init__(self, site, separately):
        self.site = site
        self.separately = separately
        site.sql("set timezone = 'UTC'")

    def create(self, script):
        self.site.sql(with_instants(script))
        return self

    def configure(self, **settings):
        """One source, `log`. The ledger is set up even if that source is refused."""
        with self.site.db.transaction():
            install(Transaction(self.site.db, []), "public")
        self.site.configure(sources={"log": {"table": "log", "time_column": "at"} | settings})
        return self

    def rows(self):
        found = self.site.sql("""
            select nspname, relname from pg_class c join pg_namespace n on n.oid = relnamespace
            where relkind in ('r', 'p') and not relispartition
              and exists (select from pg_attribute where attrelid = c.oid and attname = 'due')""")
        query = sql.SQL("select to_jsonb(whole) from {} whole")
        return {
            name: sorted(
                _text(row) for (row,) in self.site.sql(query.format(sql.Identifier(*name)))
            )
            for name in found
        }

    def run(self, day=DAY1):
        if self.separately:
            return self.site.archive(last=day) + self.site.purge(last=day)
        return self.site.run(last=day)

    def archived(self, day, source):
        """The rows of the newest revision that are due, by table."""
        tables = self.site.manifests(day, source)[-1]["tables"]
        found = defaultdict(list)

        def add(table, row):
            for each in tables:
                parent, _, field = each["path"].rpartition(".")
                if field and parent == table["path"]:
                    for nested in row.pop(field):
                        add(each, nested)
            if row["due"]:
                found[table["namespace"], table["name"]].append(_text(row))

        for record in self.site.records(day, source):
            add(tables[0], record)
        return found

    def assert_purges(self, day=DAY1):
        """Exactly the rows that are due leave the database, and the archive has just those."""
        before = self.rows()
        outcomes = self.run(day)
        assert not only(outcomes, Failed), only(outcomes, Failed)[0].error
        assert only(outcomes, Purged)
        due = {t: [row for row in rows if json.loads(row)["due"]] for t, rows in before.items()}
        assert any(due.values())
        assert self.rows() == {
            t: [r for r in rows if r not in due[t]] for t, rows in before.items()
        }
        archives = [self.archived(day, source) for source in self.site.config.sources]
        assert {t: sorted(row for each in archives for row in each[t]) for t in due} == due

    def assert_refuses(self, *words):
        """No row changes, and the error has these words."""
        before = self.rows()
        outcomes = self.run()
        assert self.rows() == before
        assert not only(outcomes, Purged)
        message = str(only(outcomes, Failed)[0].error)
        assert all(word in message for word in words), message
        return message

    def assert_doctor_says(self, *words):
        """`retention doctor` fails, with these words in one line."""
        result = CliRunner().invoke(app, ["doctor", "--config", str(self.site.file)])
        lines = result.output.splitlines()
        assert result.exit_code, result.output
        assert any(all(word in line for word in words) for line in lines), result.output

    def use_printed_roles(self):
        """Run as the roles of `setup --grants`, with nothing more. Returns them."""
        site, suffix = self.site, uuid.uuid4().hex
        roles = Roles(*(f"{name}_{suffix}" for name in ("app", "archiver", "purger")))
        with site.services() as services:
            site.sql(grants_script(services.database, services.config, roles))
        for role in astuple(roles):
            site.sql(f"alter role {role} password 'open'")
        urls = {"url": self.url_of(roles.archiver), "purge_url": self.url_of(roles.purger)}
        site.configure(database=urls)
        return roles

    def url_of(self, role):
        return make_conninfo(self.site.url, user=role, password="open")
