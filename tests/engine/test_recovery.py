"""Crashes, frozen workers, outages and a lost ledger."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest

from retention_assets.errors import Unavailable
from retention_assets.postgres.records.snapshot import take_snapshot
from retention_assets.run.outcomes import Archived, Failed
from tests.support.s3_proxy import error, s3_proxy
from tests.support.site import DAY1, DAY2, Site, at_step, only
from tests.support.tcp import Relay

OURS = """select pg_terminate_backend(pid, 5000) from pg_stat_activity
          where datname = current_database() and application_name ~ '^retention-assets'"""


def test_a_backend_killed_in_mid_export_leaves_nothing(site, s3, bucket):
    site.use_bucket(s3, bucket).configure(limits={"batch_rows": 1}).install_log(rows=40)
    site.sql("create extension pgcrypto")
    site.sql("""update log set note = (
        select string_agg(encode(gen_random_bytes(1000), 'base64'), '')
        from generate_series(1, 800 + id * 0))""")

    outcomes = site.run(last=DAY1, progress=at_step("archive", lambda: site.sql(OURS), after=30))

    assert only(outcomes, Failed)
    assert (site.entry().revision, site.entry().failed_step) == (0, "archive")
    assert s3.client().list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    uploads = s3.client().list_multipart_uploads(Bucket=bucket).get("Uploads", [])
    assert not [upload for upload in uploads if upload["Key"].startswith("logs/source=log/")]
    assert len(site.ids()) == 40


@pytest.mark.parametrize("step", ["archive", "gate", "purge"])
def test_dropped_connections_are_survived_with_one_revision(site, postgres, step):
    site.install_log(rows=100)
    with Relay(postgres.port) as relay:
        url = replace(postgres, port=relay.port).url_for(site.db.info.dbname)
        site.configure(database={"url": url}, limits={"attempts": 3})
        outcomes = site.run(last=DAY1, progress=at_step(step, relay.cut))
    assert not only(outcomes, Failed)
    assert (site.ids(), len(site.manifests())) == ([], 1)
    assert site.value("select details -> 'counts' from tb_log_archive_event") == {"log": 100}


def test_a_store_fault_is_retried_and_a_lasting_one_is_recorded(site, s3, bucket):
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).configure(limits={"attempts": 2})
        site.install_log(days=(DAY1, DAY2))
        proxy.play(error(503, "SlowDown"), on="PutObject", times=3)
        assert not only(site.run(last=DAY1), Failed)

        site.configure(limits={"attempts": 1})
        proxy.play(error(500, "InternalError"), on="GetObject", times=100)
        assert only(site.run(last=DAY2), Failed)
    assert site.ids() == list(range(31, 61))
    assert (site.entry(DAY2).failures, site.entry(DAY2).failed_step) == (1, "gate")


def test_a_manifest_that_lands_late_cannot_hide_the_purged_content(site, s3, bucket):
    """A worker stalls on its manifest and loses the day; its row then changes back."""
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).install_log().archive(last=DAY1)
        site.sql("update log set note = 'other' where id = 5")
        proxy.play(error(403, "AccessDenied"), on="PutObject", key=".manifest", times=1)
        assert only(site.archive(last=DAY1), Failed)
        site.sql("update log set note = 'note 5' where id = 5")

        assert only(site.purge(last=DAY1), Failed)
        assert len(site.ids()) == 30
        assert only(site.run(last=DAY1), Archived)[0].manifest.revision == 2
    assert site.ids() == []


def test_a_frozen_exporter_writes_no_manifest_after_another_has_purged(site, s3, bucket):
    site.use_bucket(s3, bucket).install_log()

    def freeze():
        site.end_leases()
        site.sql("update log set note = 'newer' where id = 5")
        with ThreadPoolExecutor() as other:
            assert not only(other.submit(site.run).result(), Failed)

    assert only(site.run(last=DAY1, progress=at_step("archive", freeze, after=30)), Failed)
    with site.services() as services:
        (revision,) = services.archive("log").revisions(DAY1)
    assert (site.ids(), site.entry().manifest_key) == ([], revision.manifest)


def test_with_the_ledger_lost_numbering_goes_on_from_the_store(site):
    site.install_log(days=(DAY1, DAY2)).sql("update log set state = 'pending' where id = 7")
    site.run()
    tables = site.sql("select tablename from pg_tables where tablename like 'tb_log_archive%'")
    site.sql(f"drop table {', '.join(name for (name,) in tables)} cascade")
    site.install(**site.settings["sources"]).sql("update log set state = 'done'")

    assert not only(site.run(), Failed)

    assert site.ids() == []
    assert [(m["revision"], m["record_count"]) for m in site.manifests(DAY1)] == [(1, 30), (2, 1)]
    assert site.manifests(DAY1)[1]["previous_purged"]
    assert [m["record_count"] for m in site.manifests(DAY2)] == [30]


def test_a_ledger_that_is_behind_the_store_purges_nothing_until_it_has_caught_up(site):
    site.install_log().archive(last=DAY1)
    site.sql("create table kept as table tb_log_archive_run")
    site.sql("update log set note = 'other' where id = 5")
    site.archive(last=DAY1)
    site.sql("update log set note = 'note 5' where id = 5")
    site.sql("truncate tb_log_archive_run; insert into tb_log_archive_run table kept")

    assert only(site.purge(last=DAY1), Failed)
    assert len(site.ids()) == 30
    assert "was edited" in str(only(site.run(last=DAY1), Failed)[0].error)
    site.run(last=DAY1)
    assert (site.ids(), site.manifests()[-1]["revision"]) == ([], 3)


def test_a_store_that_was_copied_elsewhere_goes_on(site, tmp_path):
    site.install_log().archive(last=DAY1)
    site.store = shutil.move(site.store, tmp_path / "moved")
    site.configure(store={"url": site.store.as_uri()}).run(last=DAY1)
    assert (site.ids(), len(site.manifests())) == ([], 1)


def test_a_second_database_under_the_same_instance_id_is_refused(site, postgres, tmp_path):
    site.install_log().run(last=DAY1)
    name = f"twin_{uuid.uuid4().hex[:8]}"
    site.sql(f"create database {name}")
    twin = Site(postgres.url_for(name), tmp_path)
    with twin.db:
        twin.configure(start_date=DAY2).install_log(days=[DAY2])
        assert "its own instance_id" in str(only(twin.run(), Failed)[0].error)
        assert len(twin.ids()) == 30
        assert not only(twin.configure(instance_id="twin").run(), Failed)
        assert twin.ids() == []


@pytest.mark.parametrize("ledger_lost", [False, True])
def test_a_copy_of_the_database_is_refused_until_it_is_declared_the_heir(
    site, postgres, tmp_path, ledger_lost
):
    site.install_log(days=(DAY1, DAY2)).archive(last=DAY1)
    original, name = site.db.info.dbname, f"copy_{uuid.uuid4().hex[:8]}"
    site.db.close()
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f"create database {name} template {original}")
    site.run()
    stored = sorted(site.store.rglob("*"))
    copy = Site(postgres.url_for(name), tmp_path).configure(sources=site.settings["sources"])
    with copy.db:
        copy.sql("update log set note = 'anonymised'")
        if ledger_lost:
            copy.sql("truncate tb_log_archive_source, tb_log_archive_run")
        assert "setup --moved" in str(only(copy.run(), Failed)[0].error)
        assert (len(copy.ids()), sorted(site.store.rglob("*"))) == (60, stored)

        assert copy.cli("setup", "--moved").returncode == 0
        copy.run()  # it may report the rows as edited
        assert not only(copy.run(), Failed)
        assert (copy.ids(), len(copy.manifests(DAY2))) == ([], 2)


def test_a_passing_fault_on_a_purged_day_is_cleared_by_the_next_run(site, s3, bucket):
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).install_log().run()
        proxy.play(error(403, "AccessDenied"), on="ListObjectsV2", times=1)
        assert only(site.work_on(archive=True), Failed)
        site.run()
    assert (site.entry().error, site.entry().revision) == (None, 1)


def test_a_day_whose_object_has_gone_cold_is_archived_again_before_its_purge(site, s3, bucket):
    with s3_proxy(s3) as proxy:
        site.use_bucket(proxy, bucket).install_log().archive(last=DAY1)
        cold = site.entry().manifest_key.replace("manifest.json", "jsonl.gz")
        proxy.play(error(403, "InvalidObjectState"), on="GetObject", key=cold)
        assert not only(site.run(last=DAY1), Failed)
    assert (site.ids(), site.entry().revision) == ([], 2)


def test_a_snapshot_whose_holder_is_lost_is_a_fault_that_passes(site):
    with site.install_log().services() as services:
        inspection = services.inspect("log")
        with (
            pytest.raises(Unavailable, match="held our snapshot"),
            take_snapshot(services.database, inspection) as snapshot,
        ):
            snapshot.transaction.connection.rollback()
            with snapshot.worker() as transaction:
                transaction.flush()
