"""Copies, recovered backups and failovers."""

import uuid

import pytest

from retention_assets.errors import ConfigError, Damage
from retention_assets.journal.refusals import NotOurArchive
from retention_assets.run.outcomes import Archived
from tests.journal.support import (
    boundary,
    disk_snapshot,
    entry_files,
    errors,
    findings,
    history,
    lose_ledger,
    move,
    notes,
)
from tests.restore.support import release, restore
from tests.support.site import DAY1, DAY2, DAY3, Site, at, only


@pytest.fixture
def log(site):
    return site.install_log(days=(DAY1, DAY2, DAY3))


def test_a_copy_that_runs_after_production_is_refused_and_writes_nothing(log, postgres, tmp_path):
    log.archive(last=DAY1)
    with disk_snapshot(log, postgres, tmp_path) as copy:
        copy.sql("update log set note = 'masked'")
        log.run()
        stored = sorted(log.store.rglob("*"))

        for outcomes in (copy.run(), copy.work_on(DAY2, archive=True, purge=True)):
            (said,) = errors(outcomes)
            assert "the one that your application writes to" in said
            assert "keeps the other's revisions" in said
        restore(copy)
        assert copy.sql("select id, note from back.log order by id") == notes(1, 90)
        lose_ledger(copy)
        assert "setup --moved" in errors(copy.run())[0]
        assert (len(copy.ids()), boundary(copy)) == (90, None)
    assert sorted(log.store.rglob("*")) == stored
    assert (history(log), findings(log)) == (notes(1, 90), [])


def test_a_copy_that_runs_first_stops_production_and_is_then_left_out(log, postgres, tmp_path):
    log.run(last=DAY1)
    log.archive(last=DAY2)
    with disk_snapshot(log, postgres, tmp_path) as copy:
        copy.sql("update log set note = 'masked'")
        copy.sql("insert into log (id, at, note) values (900, %s, 'staging')", at(DAY1))
        copy.run(), copy.run()
        assert copy.ids() == []

        (said,) = errors(log.run())
        assert "leaves the other's revisions out" in said
        assert "Another database" in findings(log)[0][1]
        for into in ("back", None):
            with pytest.raises(NotOurArchive):
                restore(log, into=into)
        assert len(log.ids()) == 60
        assert "leaves out 3 revisions" in move(log)[0]
        assert history(log) == notes(1, 60)

        assert errors(log.run()) == []
        assert (log.ids(), history(log), findings(log)) == ([], notes(1, 90), [])
        assert "Another database" in errors(copy.run())[0]
    lose_ledger(log)
    assert (errors(log.run()), history(log)) == ([], notes(1, 90))
    restore(log, into=None)
    assert log.sql("select id, note from log order by id") == notes(1, 90)


def test_so_is_a_copy_that_was_taken_before_the_first_run(log, postgres, tmp_path):
    with disk_snapshot(log, postgres, tmp_path) as copy:
        copy.sql("update log set note = 'masked'")
        copy.run()
    assert "leaves the other's revisions out" in errors(log.run())[0]
    with pytest.raises(NotOurArchive):
        restore(log, into=None)
    move(log)
    assert (errors(log.run()), history(log), findings(log)) == ([], notes(1, 90), [])


def test_production_that_has_failed_over_since_never_takes_the_copy_for_real(
    log, postgres, tmp_path
):
    log.run(last=DAY1)
    with disk_snapshot(log, postgres, tmp_path) as copy:
        copy.sql("update log set note = 'masked'")
        copy.run()
    with disk_snapshot(log, postgres, tmp_path) as production:
        assert "Add `--other-was copy`" in errors(production.run())[0]
        with pytest.raises(NotOurArchive):
            restore(production)
        with pytest.raises(ConfigError, match="--other-was copy"):
            move(production)
        assert len(production.ids()) == 60

        move(production, "copy")
        assert errors(production.run()) == []
        assert (production.ids(), history(production)) == ([], notes(1, 90))


def test_a_new_database_is_filled_from_the_archive_and_may_then_take_it_over(
    log, postgres, tmp_path
):
    log.run()
    name = f"new_{uuid.uuid4().hex[:8]}"
    log.sql(f"create database {name}")
    new = Site(postgres.url_for(name), tmp_path)
    with new.db:
        restore(new.install_log(rows=0), into=None)
        assert new.sql("select id, note from log order by id") == notes(1, 90)
        assert "setup --moved" in errors(new.run())[0]

        move(new), release(new)
        assert errors(new.run()) == []
        assert (new.ids(), history(new), findings(new)) == ([], notes(1, 90), [])


def test_a_recovered_backup_keeps_its_boundary_and_reports_the_rows_that_it_lacks(
    site, postgres, tmp_path
):
    site.configure(purge={"enabled": False}).install_log()
    with disk_snapshot(site, postgres, tmp_path) as backup:
        for day in (DAY2, DAY3):
            site.sql("insert into log (at, note) values (%s, 'after the backup')", at(day))
        site.run()
        before = history(site)

        assert "recovered from a backup" in errors(backup.archive())[0]
        move(backup)
        outcomes = backup.archive()

        assert errors(outcomes) == []
        assert [each.vanished for each in only(outcomes, Archived)] == [0, 1, 1]
        assert (boundary(backup), history(backup), findings(backup)) == (None, before, [])
        assert backup.value("select count(*) from tb_log_archive_run where state = 'purged'") == 0


def test_a_backup_from_before_a_purge_drops_no_purged_record(log, postgres, tmp_path):
    log.archive(last=DAY1)
    with disk_snapshot(log, postgres, tmp_path) as backup:
        log.sql("update log set note = 'newer' where id = 35")
        log.run()
        move(backup)
        assert boundary(backup) is None

        assert errors(backup.run()) == []
        assert (backup.ids(), history(backup)) == ([], sorted([*notes(1, 90), (35, "newer")]))


def test_a_failover_that_lost_nothing_needs_nothing(log, postgres, tmp_path):
    log.run(last=DAY1)
    with (
        disk_snapshot(log, postgres, tmp_path) as promoted,
        disk_snapshot(log, postgres, tmp_path) as another,
    ):
        assert errors(promoted.run()) == []
        assert (promoted.ids(), history(promoted), findings(promoted)) == ([], notes(1, 90), [])

        # Neither wrote the last entry that both know, so only an operator can tell them apart.
        with pytest.raises(ConfigError, match="--other-was copy"):
            move(another)


def test_a_revision_that_the_journal_does_not_know_is_no_history(log, tmp_path):
    log.archive(last=DAY1)
    known = set(entry_files(log))
    log.sql("create table runs as table tb_log_archive_run")
    log.sql("create table sources as table tb_log_archive_source")
    log.sql("update log set note = 'forged' where id = 5")
    log.archive(last=DAY1)
    log.sql("""update log set note = 'note 5' where id = 5;
               truncate tb_log_archive_run, tb_log_archive_source;
               insert into tb_log_archive_run table runs;
               insert into tb_log_archive_source table sources""")
    for path in set(entry_files(log)) - known:
        path.unlink()

    with pytest.raises(Damage, match="is not in the journal"):
        history(log)
    assert "is not in the journal" in findings(log)[0][1]
    assert "--other-was copy" in errors(log.run(last=DAY1))[0]

    assert log.cli("setup", "--moved", "--other-was", "copy").returncode == 0
    assert (errors(log.run()), history(log), findings(log)) == ([], notes(1, 90), [])
