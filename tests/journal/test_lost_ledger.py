"""A ledger that is made anew learns from the store what was purged."""

import shutil

import pytest

from tests.journal.support import (
    boundary,
    entry_files,
    errors,
    findings,
    history,
    lose_ledger,
    move,
    notes,
)
from tests.support.site import DAY1, DAY2, DAY3, at, at_step


@pytest.fixture
def log(site):
    return site.configure(limits={"workers": 1}).install_log(days=(DAY1, DAY2, DAY3))


def known(site):
    entries = [site.entry(day) for day in (DAY1, DAY2, DAY3)]
    days = [(e.state, e.manifest_sha256, e.day_count, e.purged_count, e.doubtful) for e in entries]
    lines = (
        "select archive_date, range_agg(part) from tb_log_archive_checkpoint, unnest(lines) part"
    )
    return boundary(site), days, site.sql(lines + " group by 1, manifest_key order by manifest_key")


def test_setup_brings_back_the_boundary_the_counts_and_the_purged_lines(log):
    log.sql("update log set state = 'pending' where id in (7, 8)")
    log.run(last=DAY1)
    log.sql("update log set state = 'done' where id = 7")
    log.run(last=DAY1)
    log.archive()
    hold = "insert into tb_log_archive_hold (source, instance_id, archive_date, reason) "
    hold += "values ('log', 'primary', %s, 'lawsuit')"
    log.run(progress=at_step("purge", lambda: log.sql(hold, DAY2)), last=DAY2)
    before = known(log)
    assert [day[::3] for day in before[1]] == [("purged", 29), ("purging", 10), ("archived", 0)]

    lose_ledger(log)

    assert known(log) == before
    assert (errors(log.run()), log.ids(), history(log), findings(log)) == (
        [],
        [8],
        notes(1, 90),
        [],
    )


def test_rows_that_something_else_deleted_are_not_taken_for_purged(log):
    log.archive()
    log.sql("delete from log where id <= 60")
    lose_ledger(log)
    assert errors(log.archive()) == []
    assert (boundary(log), log.entry(DAY1).vanished_count, log.entry(DAY1).state) == (
        None,
        30,
        "archived",
    )


def test_an_operator_can_go_on_if_no_entry_of_the_journal_can_be_read(log):
    log.run(last=DAY1)
    for path in entry_files(log):
        path.write_bytes(b"")
    lose_ledger(log)
    (said,) = errors(log.run())
    assert "is damaged" in said and "setup --moved" in said
    move(log)
    assert errors(log.run()) == []
    assert (log.ids(), history(log)) == ([], notes(1, 90))


def test_a_live_restore_is_remembered(log):
    log.run(last=DAY1)
    assert (
        log.cli("restore", "--source", "log", "--from", DAY1, "--to", DAY1, "--live").returncode
        == 0
    )
    restores = "select archive_date, records, revision_name, lines from tb_log_archive_restore"
    before = log.sql(restores)
    lose_ledger(log)
    assert log.sql(restores) == before != []
    assert not log.entry().doubtful
    log.sql("update log set note = 'corrected' where id = 5")
    log.run(), log.run()
    assert (log.ids(), history(log)) == (
        [],
        sorted({*notes(1, 90), (5, "corrected")} - {(5, "note 5")}),
    )


def test_a_purge_that_died_before_its_entry_leaves_its_day_doubtful(log, tmp_path):
    class Died(BaseException):
        pass

    def die():
        shutil.copytree(log.store, tmp_path / "as it was")
        raise Died

    with pytest.raises(Died):
        log.run(progress=at_step("purge", die))
    shutil.rmtree(log.store)
    shutil.move(tmp_path / "as it was", log.store)
    log.sql("insert into log (id, at, note) values (3, %s, 'a reused key')", at(DAY1))
    lose_ledger(log)

    assert (log.entry().doubtful, boundary(log)) == (True, at(DAY1, 24))
    assert (errors(log.run()), log.ids()) == ([], [])
    assert history(log) == sorted([*notes(1, 90), (3, "a reused key")])
