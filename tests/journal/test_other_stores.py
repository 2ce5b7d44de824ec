"""A store that is not the one that was used last, and a journal that was tampered with."""

import json
import shutil

import pytest

from retention_assets.errors import Damage
from retention_assets.run.outcomes import Archived, Gated, Purged
from tests.journal.support import entry_files, errors, findings, history, move, notes, verified
from tests.support.site import DAY1, DAY2, DAY3, only
from tests.support.tamper import flip_byte

NO_DATABASE = {"url": {"env": "RETENTION_TEST_UNSET_URL"}}


@pytest.fixture
def log(site):
    return site.install_log(days=(DAY1, DAY2, DAY3))


def test_with_nothing_purged_a_new_store_gets_the_days_again(log, s3, bucket):
    first = dict(log.settings["store"])
    log.archive(last=DAY2)

    outcomes = log.use_bucket(s3, bucket).archive()
    assert [each.manifest.revision for each in only(outcomes, Archived)] == [1, 1, 1]
    assert (errors(outcomes), findings(log), history(log)) == ([], [], notes(1, 90))

    log.settings["store"] = first
    assert errors(log.configure().run()) == []
    assert (log.ids(), findings(log), history(log)) == ([], [], notes(1, 90))


def test_after_a_purge_another_store_is_refused(log, tmp_path):
    log.run(last=DAY1)
    older = shutil.copytree(log.store, tmp_path / "older")
    log.run(last=DAY2)
    unmounted = tmp_path / "mount"
    unmounted.mkdir()
    for wrong in (tmp_path / "mistyped", unmounted, older):
        before = sorted(wrong.rglob("*"))
        log.configure(store={"url": wrong.as_uri()})
        for outcomes in (log.run(), log.work_on(DAY3, archive=True, purge=True)):
            assert "is not the store that holds" in errors(outcomes)[0]
        assert (len(log.ids()), sorted(wrong.rglob("*"))) == (30, before)
    assert errors(log.configure(store={"url": log.store.as_uri()}).run()) == []


def test_a_store_that_is_emptied_after_the_gate_gets_no_purge(log):

    outcomes = log.work_on(
        archive=True, purge=True, after={Gated: lambda: shutil.rmtree(log.store)}
    )
    assert errors(outcomes)
    assert len(log.ids()) == 90


def test_an_operator_can_go_on_after_the_store_is_lost(log):
    log.run(last=DAY1)
    shutil.rmtree(log.store)
    move(log)
    assert "is missing" in errors(log.run())[0]
    assert len(log.ids()) == 60
    assert log.cli("hold", "add", "--from", DAY1, "--reason", "lost").returncode == 0
    assert (errors(log.run()), log.ids()) == ([], [])


def test_a_removed_last_day_is_found_from_the_store_alone(log):
    log.run()
    shutil.rmtree(log.files(DAY3)[0].parent)
    log.configure(database=NO_DATABASE)
    assert [day for day, _ in findings(log)] == [DAY3]
    for first, last in ((None, None), (DAY3, DAY3)):
        with pytest.raises(Damage, match="is missing"):
            history(log, first, last)
    assert history(log, DAY1, DAY2) == notes(1, 60)


def test_a_changed_or_removed_entry_is_found_from_the_store_alone(log, tmp_path):
    log.run()
    log.configure(database=NO_DATABASE)
    whole, entries = shutil.copytree(log.store, tmp_path / "whole"), entry_files(log)
    for damage, said in (
        (entries[0].unlink, "is missing"),
        (entries[2].unlink, "is missing"),
        (lambda: flip_byte(entries[-1]), "SHA-256"),
        (lambda: shutil.rmtree(entries[0].parents[1]), "The journal in"),
    ):
        damage()
        ((day, subject),) = findings(log)
        assert day is None and said in subject
        shutil.copytree(whole, log.store, dirs_exist_ok=True)
    assert findings(log) == []

    entries[2].unlink()
    with pytest.raises(Damage, match="setup --moved"):
        history(log)
    move(log.configure(database={"url": log.url}))
    assert (history(log), len(findings(log))) == (notes(1, 90), 1)


def test_a_head_that_was_kept_elsewhere_shows_a_journal_that_was_cut_short(log):
    (early,) = only(log.run(last=DAY1), Purged)
    assert early.journal_head == verified(log)[0].head
    kept = set(log.store.rglob("*.*"))
    log.run()
    log.configure(database=NO_DATABASE)
    done = log.cli("verify", "--json", "--head", early.journal_head)
    head = json.loads(done.stdout)["sources"]["log"]["head"]
    assert (done.returncode, head) == (0, entry_files(log)[-1].stem)

    for path in set(log.store.rglob("*.*")) - kept:
        path.unlink()
    assert findings(log) == []
    done = log.cli("verify", "--head", head)
    assert done.returncode == 1
    assert "cut short" in done.stdout
