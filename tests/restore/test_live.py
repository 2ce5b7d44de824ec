import secrets
from contextlib import suppress

import psycopg
import pytest

from retention_assets.admin.grants import Roles, grants_script
from retention_assets.admin.holds import list_holds, release_hold
from retention_assets.errors import DatabaseError, Refused
from retention_assets.run.restore import restore as restore_range
from tests.query.support import deepest, nested
from tests.restore.support import (
    add_late_row,
    archive,
    family,
    install_family,
    read,
    release,
    restore,
    run,
)
from tests.support.site import DAY1, DAY2, DAY3, at


def test_rows_come_back_and_stay_until_their_hold_is_released(site):
    before = family(install_family(site, days=(DAY1, DAY2)))
    run(site)
    restore(site, into=None)
    restore(site, into=None)
    assert family(site) == before
    run(site)
    assert family(site) == before

    with site.services() as services:
        assert [(hold.first, hold.last) for hold in list_holds(services, "log")] == [(DAY1, DAY3)]
        release_hold(services, "log", DAY1, DAY3)
    run(site)
    assert family(site) == [[], [], []]
    restore(site)
    assert family(site, "back") == before


def test_the_archivers_rights_and_insert_are_enough(site, postgres):
    before = site.install_log(rows=3).texts()
    run(site)
    roles = Roles(*(f"role_{secrets.token_hex(4)}" for _ in range(3)))
    with site.services() as services:
        site.sql(grants_script(services.database, services.config, roles))
    site.sql(f"grant insert on log to {roles.archiver}; alter role {roles.archiver} password 'pw'")
    site.configure(database={"url": postgres.url_for(site.db.info.dbname, roles.archiver, "pw")})
    restore(site, into=None)
    assert site.texts() == before


def test_an_online_record_and_its_children_are_left_as_they_are(site):
    install_family(site, rows=2)
    site.sql("update log set state = 'open' where id = 1")
    run(site)
    site.sql("""update log set note = 'newer';
                delete from item where id = 12; delete from tag where item_id = 12""")
    done = restore(site, into=None)
    assert (done.already_there, done.left_out) == (1, {})
    assert site.sql("select id, note from log order by 1") == [(1, "newer"), (2, "note 2")]
    assert site.ids("item") == [11, 21, 22]
    assert site.texts("tag") == [f"({item},twice)" for item in (11, 11, 21, 21, 22, 22)]


def test_keyless_children_that_outlived_their_record_are_not_doubled(site):
    before = family(install_family(site, rows=2))
    archive(site)
    site.sql("delete from item; delete from log")
    restore(site, into=None, include_vanished=True)
    assert family(site) == before


def test_a_conflict_on_another_constraint_is_an_error_that_quotes_no_row(site):
    site.install_log(rows=3)
    run(site)
    site.sql("alter table log add constraint one_note unique (note)")
    site.sql("insert into log (at, note) values (now(), 'note 2')")
    with pytest.raises(DatabaseError, match="one_note") as raised:
        restore(site, into=None)
    assert "note 2" not in str(raised.value)
    assert site.ids() == [4]


def test_identity_generated_and_partitioned_tables_come_back(site):
    site.sql("""
        create table log (id int generated always as identity, at timestamptz not null,
            twice int generated always as (id * 2) stored, primary key (id, at) deferrable)
            partition by hash (id);
        create table log_0 partition of log for values with (modulus 2, remainder 0);
        create table log_1 partition of log for values with (modulus 2, remainder 1)""")
    site.sql("insert into log (at) select %s from generate_series(1, 25)", at(DAY1))
    before = site.install(log={"table": "log", "time_column": "at"}).texts()
    run(site)
    assert site.texts() == []
    restore(site, into=None)
    restore(site)
    assert site.texts() == site.texts("back.log") == before


def test_changed_columns_are_reported_and_added_ones_take_their_default(site):
    site.install_log(rows=1)
    site.sql("alter table log add n int default 7")
    run(site)
    site.sql("alter table log drop note, add extra text default 'new', alter n type numeric(3, 1)")
    notes = restore(site, into=None).notes
    assert site.sql("select id, n::text, extra from log") == [(1, "7.0", "new")]
    assert notes == (
        "log.note no longer exists, so its values are left out.",
        "log.n was integer. Its values are converted to numeric(3,1), which may round them.",
        "log.extra was added later, so it takes its default.",
    )


@pytest.mark.parametrize("narrower", ["varchar(3)", "int using null"])
def test_a_value_that_no_longer_fits_is_neither_cut_nor_quoted(site, narrower):
    site.install_log(rows=1)
    run(site)
    site.sql(f"alter table log alter note type {narrower}")
    with pytest.raises(DatabaseError, match="--into") as raised:
        restore(site, into=None)
    assert "note 1" not in str(raised.value)
    assert site.ids() == []


def test_a_time_column_that_lost_its_zone_is_refused(site):
    site.install_log(rows=1)
    run(site)
    site.sql("alter table log alter at type timestamp")
    site.configure(sources={"log": {"table": "log", "time_column": "at", "time_zone": "UTC"}})
    with pytest.raises(Refused, match="wrong day"):
        restore(site, into=None)


@pytest.mark.parametrize("body", ["new.at = now(); return new", "return null", "return new"])
def test_a_trigger_may_not_change_what_is_restored(site, body):
    before = site.install_log(rows=3).texts()
    run(site)
    site.sql(f"""create function stamp() returns trigger language plpgsql as 'begin {body}; end';
                 create trigger stamp before insert on log for each row execute function stamp()""")
    if body == "return new":
        restore(site, into=None)
        assert site.texts() == before
    else:
        with pytest.raises(Refused, match=r"trigger on log \(stamp\)"):
            restore(site, into=None)
        assert site.texts() == []


def test_a_revision_that_is_purged_just_before_the_hold_is_not_missed(site):
    site.install_log(rows=1)
    run(site)
    add_late_row(site)
    with site.services() as services:
        read, waiting = services.store.read, [lambda: run(site)]

        class SlowStore:
            """A whole run fits in while the restore fetches its first object."""

            def __getattr__(self, name):
                return getattr(services.store, name)

            def read(self, key):
                if key.endswith(".jsonl.gz") and waiting:
                    waiting.pop()()
                return read(key)

        with site.services(store=SlowStore()) as slow:
            restore_range(slow, "log", DAY1, DAY1, into=None)
    assert site.ids() == [1, 2]


@pytest.mark.parametrize("when", ["before the purge", "while pending", "after a restore"])
def test_a_row_that_the_application_erased_stays_out_unless_asked_for(site, when):
    site.install_log(rows=3)
    if when == "while pending":
        site.sql("update log set state = 'open' where id = 2")
    before = site.texts()
    run(site, purge=when != "before the purge")
    if when == "after a restore":
        restore(site, into=None)
    site.sql("delete from log where id = 2")
    if when == "before the purge":
        run(site)
    done = restore(site, into=None)
    assert (site.ids(), done.vanished) == ([1, 3], 1)

    for _ in range(2):
        restore(site, into=None, include_vanished=True)
    assert site.texts() == before
    release(site)
    run(site)
    assert (restore(site).vanished, site.texts("back.log")) == (0, before)


def test_each_reader_says_how_many_records_vanished(site, caplog):
    site.install_log(rows=3)
    archive(site)
    site.sql("delete from log where id = 2")
    run(site)
    command = ("restore", "--source", "log", "--from", DAY1, "--to", DAY1)
    live, into = site.cli(*command, "--live"), site.cli(*command, "--into", "back")
    assert (live.returncode, into.returncode) == (0, 0)
    assert "Left out: 1 record that vanished" in live.stdout
    assert "Included: 1 record that vanished" in into.stdout
    assert sorted(read(site)["id"]) == site.ids("back.log") == [1, 2, 3]
    assert "includes 1 record that vanished" in caplog.text


@pytest.mark.parametrize(
    ("rows", "up", "days"),
    [(40_000, "nullif(n - 1, 0)", 1), (60, "n * 7 %% 60 + 1", 1), (60, "(n + 29) %% 60 + 1", 2)],
    ids=["a chain", "cycles", "across days"],
)
def test_rows_that_refer_to_each_other_come_back_at_the_first_try(site, rows, up, days):
    site.configure(limits={"batch_rows": rows // 8}).install_log(rows=0)
    site.sql("alter table log add up int8")
    site.sql(
        f"""insert into log (id, at, up)
            select n, %s + (n - 1) * {days} / {rows} * interval '1 day', {up}
            from generate_series(1, {rows}) n""",
        at(DAY1),
    )
    before = site.texts()
    run(site)
    site.sql("alter table log add foreign key (up) references log")
    assert restore(site, into=None).inserted == {"log": rows}
    assert restore(site, into=None).inserted == {"log": 0}
    assert site.texts() == before


def test_a_record_that_refers_to_a_missing_row_holds_back_only_its_block(site):
    site.install_log(rows=30).sql(
        "alter table log add who int; update log set who = 7 where id = 1"
    )
    run(site)
    site.sql("create table who (id int primary key)")
    site.sql("alter table log add constraint known foreign key (who) references who")
    with pytest.raises(DatabaseError, match=r'"known".*Bring back the rows'):
        restore(site, into=None)
    assert site.ids() == list(range(11, 31))
    site.sql("insert into who values (7)")
    assert restore(site, into=None).inserted == {"log": 10}


@pytest.mark.parametrize("kind", ["jsonb", "json"])
def test_the_deepest_json_comes_back_with_the_rest_of_its_block(site, kind):
    install_family(site, rows=3).sql(f"""
        create domain doc as {kind};
        alter table log add doc {kind}; alter table item add doc doc""")
    value = nested(deepest(site, kind) + 20)
    for table, row, text in (("log", 1, value), ("item", 21, f" {value}"), ("log", 3, "null")):
        site.sql(f"update {table} set doc = %s::{kind} where id = {row}", text)
    before = family(site)
    run(site)
    restore(site)
    restore(site, into=None)
    assert family(site) == family(site, "back") == before


@pytest.mark.parametrize("kind", ["jsonb", "json"])
def test_the_deepest_json_comes_back_from_inside_arrays_and_composites(site, kind):
    install_family(site, rows=3).sql(f"""
        create type pair as (n int, doc {kind});
        alter table log add docs {kind}[], add pair pair; alter table item add pairs pair[]""")
    most = deepest(site, kind) + 20
    for table, row, column, around in (
        ("log", 1, "docs", "array[%s::text, null]"),
        ("log", 2, "pair", "row(1, %s::text)"),
        ("item", 31, "pairs", "array[row(1, %s::text)]"),
    ):
        for depth in range(most, 0, -2):
            text = site.value(f"select {around}::text", nested(depth))
            with suppress(psycopg.errors.StatementTooComplex):
                site.sql(f"update {table} set {column} = %s where id = {row}", text)
                break
    site.sql("update log set pair = row(2, '[]') where id = 3")
    before = family(site)
    run(site)
    restore(site)
    site.sql("alter table log drop pair")  # its deep value now has nowhere to go
    restore(site, into=None)
    assert family(site, "back") == before
    site.sql("alter table back.log drop pair")
    assert family(site) == family(site, "back")
