import secrets
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from retention_assets.admin.grants import Roles, grants_script
from retention_assets.admin.holds import list_holds, release_hold
from retention_assets.errors import DatabaseError, Refused
from tests.restore.support import archive, family, install_family, restore, run
from tests.support.site import DAY1, DAY2, DAY3, at, until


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
    assert restore(site, into=None).passed_over == {"log": 1, "item": 2, "tag": 4}
    assert site.sql("select id, note from log order by 1") == [(1, "newer"), (2, "note 2")]
    assert site.ids("item") == [11, 21, 22]
    assert site.texts("tag") == [f"({item},twice)" for item in (11, 11, 21, 21, 22, 22)]


def test_keyless_children_that_outlived_their_record_are_not_doubled(site):
    before = family(install_family(site, rows=2))
    archive(site)
    site.sql("delete from item; delete from log")
    restore(site, into=None)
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


def test_a_revision_that_appears_before_the_hold_is_not_missed(site):
    site.install_log(rows=1)
    archive(site)
    site.configure(limits={"lock_timeout": "30s"})
    waiting = "select count(*) from pg_locks where not granted and relation = %s::regclass"
    with psycopg.connect(site.url) as blocker, ThreadPoolExecutor(1) as beside:
        site.sql("update log set note = 'newer'")
        archive(site)
        newer = site.files()[-1]
        content = newer.read_bytes()
        newer.unlink()
        site.sql("delete from log; delete from tb_log_archive_run")
        blocker.execute("lock tb_log_archive_hold in access share mode")
        restoring = beside.submit(restore, site, into=None)
        until(lambda: site.value(waiting, "tb_log_archive_hold") or restoring.done())
        newer.write_bytes(content)
        blocker.rollback()
        restoring.result()
    assert site.sql("select note from log") == [("newer",)]
