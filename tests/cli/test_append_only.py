"""An append-only audit table, from `init` to its first purge, by the manual's own steps."""

import os
import subprocess
from pathlib import Path

import psycopg
import pytest
import yaml

from tests.cli.test_doctor import doctor
from tests.cli.test_privileges import PAGE, login
from tests.support.docs import example
from tests.support.site import DAY1, RETENTION, at


def test_a_table_that_rejects_deletes_in_both_usual_ways_is_purged(site, postgres, tmp_path):
    site.sql(f"""
        create table log (id serial primary key, created_at timestamptz not null, body text);
        create index on log (created_at);
        insert into log (created_at) values ('{at(DAY1)}'), ('{at(DAY1)}'), (now());
        revoke update, delete, truncate on log from public, current_user;
        create function reject_change() returns trigger language plpgsql as
            $$ begin raise exception 'log is append-only'; end $$;
        create trigger append_only before update or delete on log
            for each row execute function reject_change()""")
    path = os.pathsep.join([str(Path(RETENTION).parent), str(postgres.bin), os.defpath])
    subprocess.run(
        ["sh", "-ec", 'DATABASE_URL="$ADMIN_URL" retention init log\n' + example(PAGE, "sh")],
        cwd=tmp_path,
        env=os.environ | {"ADMIN_URL": site.url, "PATH": path, "HOME": str(tmp_path)},
        check=True,
        capture_output=True,
    )
    site.settings = yaml.safe_load(site.file.read_text())
    archiver, purger = (login(postgres, site, f"retention_{n}") for n in ("archiver", "purger"))
    site.configure(
        database={"url": archiver, "purge_url": purger}, purge={"enabled": True, "keep_days": 1}
    )

    (problem,) = doctor(site)[1]
    assert "allow_triggers" in problem
    assert "Append-only tables" in problem
    site.settings["sources"]["log"]["allow_triggers"] = ["append_only"]
    site.configure().sql(example("docs/tables.md", "sql", "Append-only tables"))
    assert doctor(site)[:2] == (0, [])
    site.run()
    assert site.ids() == [3]
    with pytest.raises(psycopg.errors.RaiseException):
        site.sql("delete from log")
