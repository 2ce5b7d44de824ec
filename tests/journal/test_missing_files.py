"""Every run notices a stored file that has gone."""

import shutil
from datetime import timedelta

import pytest

from retention_assets.admin.doctor import examine
from retention_assets.admin.holds import add_hold
from retention_assets.admin.status import mark_of, read_status
from retention_assets.run.outcomes import Archived
from tests.journal.support import errors, findings, history, notes, verified
from tests.support.s3_proxy import error, s3_proxy
from tests.support.site import DAY1, DAY2, DAY3, only


@pytest.fixture
def log(site):
    site.install_log(days=(DAY1, DAY2, DAY3)).run(last=DAY1)
    return site


def hold(site, reason):
    with site.services() as services:
        add_hold(services, "log", DAY1, DAY1, reason)


@pytest.mark.parametrize("kind", ["jsonl.gz", "manifest.json"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_lost_file_stops_the_purge_until_it_is_back(log, kind, cut):
    (path,) = log.files(kind=kind)
    content = path.read_bytes()
    path.write_bytes(content[:-1]) if cut else path.unlink()

    for outcomes in (log.work_on(DAY2, archive=True, purge=True), log.run()):
        (said,) = errors(outcomes)
        assert path.name in said
        assert only(outcomes, Archived)
    assert len(log.ids()) == 60

    path.write_bytes(content)
    assert (errors(log.run()), log.ids(), log.entry().lost) == ([], [], None)


def test_doctor_and_status_show_a_loss_and_only_a_later_hold_acknowledges_it(log):
    hold(log, "a lawsuit")
    log.archive()
    shutil.rmtree(log.files()[0].parent)

    (found,) = [str(each) for each in examine(log.config) if "is missing" in str(each)]
    assert "retention hold add" in found
    assert errors(log.run())
    with log.services() as services:
        (status,) = read_status(services)
    assert (status.blocker.reason, mark_of(status.entries[0])) == ("lost", "lost")

    hold(log, "lost for good")
    assert (errors(log.run()), log.ids()) == ([], [])


def test_a_day_that_is_still_online_is_archived_again_unless_rows_have_gone_too(log):
    log.archive()
    shutil.rmtree(log.files(DAY2)[0].parent)
    assert errors(log.archive()) == []
    assert history(log) == notes(1, 90)

    shutil.rmtree(log.files(DAY3)[0].parent)
    log.sql("delete from log where id = 90")
    for _ in range(2):
        assert "Nothing more of log is purged" in errors(log.run())[0]
    assert len(log.ids()) == 59


def test_a_backfill_over_a_long_history_does_not_list_it_for_each_day(site, s3, bucket):
    site.use_bucket(s3, bucket).install_log(days=(DAY1, DAY2, DAY3)).run(last=DAY1)
    site.sql(
        "insert into tb_log_archive_run (source, instance_id, schema_version, archive_date) "
        "select 'log', 'primary', 2, %s - n from generate_series(1, 300) n",
        DAY1 - timedelta(1),
    )
    s3.client().delete_object(Bucket=bucket, Key=site.entry().manifest_key)
    assert errors(site.work_on(DAY2, archive=True)) == []

    site.sql("update tb_log_archive_source set listed_at = listed_at - interval '6 minutes'")
    for _ in range(2):
        assert "is missing" in errors(site.work_on(DAY2, purge=True))[0]


def test_a_cold_object_is_no_damage(site, s3, bucket):
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).install_log(days=(DAY1, DAY2)).run(last=DAY1)
        cold = f"date={DAY1}/r000001"
        proxy.play(error(403, "InvalidObjectState"), on="GetObject", key=cold)
        assert (errors(site.run()), site.ids(), findings(site)) == ([], [], [])
        assert [bool(day.cold) for day in verified(site)[1]] == [True, False, False]
        assert errors(site.run()) == []
