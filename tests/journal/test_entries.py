"""Writing entries: crashes, workers side by side, and what they cost."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from retention_assets.format.journal import COMPLETE_EVERY
from retention_assets.store.journal import read_journal
from tests.journal.support import entry_files, errors, findings, history, notes
from tests.support.s3_proxy import error, s3_proxy
from tests.support.site import DAY1, DAY2, DAY3


def test_a_backlog_shares_its_entries_and_an_idle_run_adds_none(site):
    site.configure(start_date=DAY1 - timedelta(27)).install_log()
    assert errors(site.run()) == []
    entries = entry_files(site)
    assert len(entries) < 15
    assert not json.loads(entries[-1].read_bytes())["open"]
    site.run(), site.work_on(archive=True, purge=True)
    assert entry_files(site) == entries


def test_workers_side_by_side_make_one_chain(site):
    days = [DAY3 - timedelta(n) for n in range(8)]
    site.configure(start_date=days[-1]).install_log(days=days)
    with ThreadPoolExecutor(4) as pool:
        archived = list(pool.map(lambda day: site.work_on(day, archive=True), days))
        purged = list(pool.map(lambda day: site.work_on(day, purge=True), days))
    assert [said for outcomes in archived + purged for said in errors(outcomes)] == []
    entries = [json.loads(path.read_bytes()) for path in entry_files(site)]
    assert [entry["number"] for entry in entries] == list(range(1, len(entries) + 1))
    assert not entries[-1]["open"]
    assert (site.ids(), history(site), findings(site)) == ([], notes(1, 240), [])


def test_an_entry_that_did_not_reach_the_store_or_the_ledger_is_finished_later(site, s3, bucket):
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).install_log(days=(DAY1, DAY2, DAY3))
        proxy.play(error(403, "AccessDenied"), on="PutObject", key="/journal/", times=2)
        assert errors(site.run(last=DAY1))
        assert len(site.ids()) == 90
        assert errors(site.run(last=DAY2)) == []

        # As a worker leaves it that dies just after the store has answered.
        keys = s3.client().list_objects_v2(Bucket=bucket)["Contents"]
        content = s3.client().get_object(Bucket=bucket, Key=keys[-1]["Key"])["Body"].read()
        site.sql("update tb_log_archive_source set journal_unstored = %s", content)
        assert errors(site.run()) == []
        assert (site.ids(), history(site), findings(site)) == ([], notes(1, 90), [])


def test_a_manifest_is_announced_durably_even_if_synchronous_commit_is_off(site):
    site.install_log().sql(f"""
        alter database "{site.db.info.dbname}" set synchronous_commit = off;
        create table commits (setting text);
        create function note_setting() returns trigger language plpgsql as $$ begin
            insert into commits values (current_setting('synchronous_commit')); return null;
        end $$;
        create trigger announced after insert or update on tb_log_archive_run
        for each row when (new.announced_key is not null) execute function note_setting()""")
    assert errors(site.archive(last=DAY1)) == []
    assert site.sql("select distinct setting from commits") == [("local",)]


def test_of_two_databases_that_write_one_number_the_second_goes_no_further(site):
    """Nothing relies on If-None-Match: the other's entry appears while ours is unstored."""
    site.install_log(days=(DAY1, DAY2)).run(last=DAY1)
    ours = entry_files(site)[-1]
    content = ours.read_bytes()
    theirs = content.replace(b'"written_at":"2', b'"written_at":"3')

    ours.with_stem(hashlib.sha256(theirs).hexdigest()).write_bytes(theirs)

    site.sql("update tb_log_archive_source set journal_unstored = %s", content)
    assert "Another database" in errors(site.run())[0]
    assert len(site.ids()) == 30

    site.sql("update tb_log_archive_source set journal_unstored = null")  # ours was there first
    assert (errors(site.run()), history(site), findings(site)) == ([], notes(1, 60), [])


def test_runs_and_readers_need_only_the_end_of_a_long_journal(site):
    site.install_log(days=(DAY1, DAY2)).run(last=DAY1)
    with site.services() as services:
        journal = services.journal("log")
        for _ in range(COMPLETE_EVERY):
            with services.lease("log", DAY2) as day:
                journal.begin(day.lease)
            journal.close()
            if len(entry_files(site)) > COMPLETE_EVERY:
                break
        assert len(read_journal(services.archive("log")).chain) <= 2
    for path in entry_files(site)[:COMPLETE_EVERY]:
        path.write_bytes(b"never read")
    assert (errors(site.run()), history(site)) == ([], notes(1, 60))
    assert len(findings(site)) == COMPLETE_EVERY
