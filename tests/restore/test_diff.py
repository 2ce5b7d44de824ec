import json
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from retention_assets.cli.main import app
from retention_assets.run.outcomes import Failed
from tests.restore.support import add_late_row, archive, install_family, restore, run
from tests.support.site import DAY1, DAY2, at, only
from tests.support.tamper import flip_byte


def diff(site, *options, first=DAY1, last=DAY2, status=0):
    site.configure(database={"url": {"env": "RETENTION_TEST_UNSET_URL"}})
    arguments = site.command("diff", "--source", "log", "--from", first, "--to", last, *options)
    done = CliRunner().invoke(app, arguments[1:])
    site.configure(database={"url": site.url})
    assert done.exit_code == status, done.output
    return done.stdout


def changes(site, *options, **more):
    return json.loads(diff(site, "--json", *options, **more), parse_float=Decimal)["changes"]


def test_it_names_keys_and_columns_and_shows_values_only_when_asked(site):
    install_family(site, rows=7).sql("update log set state = 'open' where id > 5")
    archive(site)
    site.sql("""alter table log add added int default 7;
                update log set note = 'secret' where id = 1;
                delete from item where log_id in (2, 6) or id = 32;
                delete from log where id in (2, 6);
                update item set sku = 'secret' where id = 31;
                insert into tag values (41, 'secret');
                update log set at = at + '1 day' where id = 5;
                update log set state = 'done' where id = 7""")
    add_late_row(site)
    assert "no edited or vanished record" in diff(site)
    site.archive()

    lines = [line.removeprefix(f"{DAY1}  revision 1 to 2  ") for line in diff(site).splitlines()]
    assert lines[:-1] == [
        "log id=1 was edited: note",
        "log id=2 vanished",
        "log id=3 was edited",
        "    item id=31 was edited: sku",
        "    item id=32 was removed",
        "log id=4 was edited",
        "    tag row was added",
        "log id=5 moved to another day",
        "log id=6 vanished while pending",
        "log, 2 days: 3 records edited, 1 record moved, 2 records vanished.",
    ]
    assert "secret" not in diff(site, "--json")
    assert 'note: "note 1" -> "secret"' in diff(site, "--values")
    first, second, third, *_ = changes(site, "--values")
    assert first == {
        "day": str(DAY1),
        "old_revision": 1,
        "new_revision": 2,
        "line": 1,
        "final": True,
        "table": "log",
        "key": {"id": 1},
        "change": "edited",
        "columns": ["note"],
        "old": {"note": "note 1"},
        "new": {"note": "secret"},
        "children": [],
    }
    assert second["row"]["note"] == "note 2"
    assert [(c["key"], c["change"]) for c in third["children"]] == [
        ({"id": 31}, "edited"),
        ({"id": 32}, "removed"),
    ]


def test_after_a_failed_purge_it_says_to_archive_and_then_shows_the_edit(site):
    site.install_log(rows=3)
    archive(site)
    site.sql("update log set note = null where id = 2")
    assert only(site.purge(), Failed)
    assert f"retention archive --source log --from {DAY1} --to {DAY2}" in diff(site)
    site.archive(first=DAY1, last=DAY2)
    assert [(each["key"], each["columns"]) for each in changes(site)] == [({"id": 2}, ["note"])]


def test_a_purge_is_no_change_but_an_edit_of_a_restored_record_is(site):
    site.install_log(rows=3)
    run(site)
    add_late_row(site)
    run(site)
    assert changes(site) == []
    restore(site, into=None)
    site.sql("update log set note = 'edited' where id = 2")
    site.archive()
    (found,) = changes(site)
    assert (found["old_revision"], found["new_revision"], found["key"]) == (1, 3, {"id": 2})

    flip_byte(site.files(kind="jsonl.gz")[0])
    assert json.loads(diff(site, "--json", status=1))["incomplete_days"] == [str(DAY1)]


def test_a_table_with_no_key_is_told_by_line(site):
    site.sql("create table log (at timestamptz, a int, b int)")
    site.sql("insert into log values (%s, 1, 1), (%s, 5, 5)", at(DAY1, 1), at(DAY1, 2))
    archive(site.install(log={"table": "log", "time_column": "at"}))
    site.sql("update log set b = 6 where a = 5")
    site.sql("insert into log values (%s, 0, 0)", at(DAY1, 2))
    site.archive()
    assert "log line 2 was edited: b\n" in diff(site)
    assert [(each["key"], each["line"]) for each in changes(site)] == [(None, 2)]


@pytest.mark.parametrize("as_json", [False, True])
def test_values_are_exact_and_cannot_drive_a_terminal(site, as_json):
    nasty, long = "\x1b[2J\x9b\x7f\u202e\u2028\n", "0." + "1" * 40
    site.sql(f'create table log (id text primary key, at timestamptz, "n{nasty}" numeric, j json)')
    site.sql("insert into log values (%s, %s, 1, null)", nasty, at(DAY1))
    archive(site.install(log={"table": "log", "time_column": "at"}))
    site.sql(f'update log set "n{nasty}" = {long}, j = %s', "[1,\t2]")
    site.archive()
    text = diff(site, "--values", *["--json"] * as_json)
    assert text.replace("\n", "").isprintable()
    assert (long in text, text.count("\n")) == (True, 3 if as_json else 5)
    (found,) = changes(site, "--values")
    assert found["key"] == {"id": nasty}
    assert found["new"] == {f"n{nasty}": Decimal(long), "j": [1, 2]}
