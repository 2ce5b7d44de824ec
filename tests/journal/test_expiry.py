"""Files that the store's own lifecycle rule has removed."""

import pytest

from retention_assets.admin.status import mark_of
from retention_assets.errors import Damage
from retention_assets.history.records import range_history
from retention_assets.run.day import Steps, work_on_day
from tests.journal.support import errors, findings, history, later, notes, run_later, verified
from tests.support.site import DAY1, DAY2, DAY3, at

OLD = later(11)


@pytest.fixture(params=["directory", "bucket"])
def log(request, site):
    """Its `remove` does what a lifecycle rule would, to the keys that have some text in them."""
    if request.param == "bucket":
        s3, bucket = request.getfixturevalue("s3"), request.getfixturevalue("bucket")
        site.use_bucket(s3, bucket)

    def remove(text):
        with site.services() as services:
            keys = [
                key for key in services.store.keys(services.archive("log").prefix) if text in key
            ]
        assert keys
        for key in keys:
            if request.param == "bucket":
                s3.client().delete_object(Bucket=bucket, Key=key)
            else:
                (site.store / key).unlink()

    site.remove = remove
    return site.configure(store={"expire_after": "10d"}).install_log(days=(DAY1, DAY2, DAY3))


def expired(site):
    """According to `verify`, to readers and to `status`, which must agree."""
    with site.services(**OLD) as services:
        read = range_history(services.archive("log")).expired
    assert read == [day.day for day in verified(site, **OLD)[1] if day.expired]
    assert read == [day for day in (DAY1, DAY2, DAY3) if mark_of(site.entry(day)) == "expired"]
    assert findings(site, **OLD) == []
    return read


def test_a_file_that_goes_too_soon_is_damage_and_later_only_expired(log):
    log.run(last=DAY2)
    log.remove(f"date={DAY1}")
    assert "is missing" in errors(run_later(log, 9))[0]
    assert [day for day, _ in findings(log, **later(9))] == [DAY1]
    with pytest.raises(Damage):
        history(log, **later(9))

    assert (errors(run_later(log, 11)), log.ids()) == ([], [])
    assert (expired(log), history(log, **OLD)) == ([DAY1], notes(31, 90))
    with log.services(**OLD) as services:
        (outcome,) = work_on_day(services, "log", DAY1, Steps(archive=True, purge=True))
    assert (outcome.reason, log.entry().revision) == ("expired", 1)


def test_a_partly_expired_day_never_passes_for_whole(log):
    log.run()
    log.sql("insert into log (at, note) values (%s, 'late')", at(DAY1))
    log.run()
    log.remove(f"date={DAY1}/r000001")
    log.remove(f"date={DAY2}")
    log.sql("insert into log (at, note) values (%s, 'later')", at(DAY2))

    assert (errors(run_later(log, 11)), log.ids()) == ([], [])

    assert expired(log) == [DAY1, DAY2]
    assert history(log, DAY1, DAY2, **OLD) == [(91, "late"), (92, "later")]


def test_a_day_that_expires_while_it_is_online_is_archived_again(log):
    log.archive()
    log.remove(f"date={DAY1}")
    assert errors(run_later(log, 11, purge=False)) == []
    assert (expired(log), history(log, **OLD)) == ([], notes(1, 90))


def test_the_journal_goes_on_after_its_entries_have_expired(log):
    log.run(last=DAY1)
    log.remove("journal/000000001/")
    assert findings(log) != findings(log, **OLD) == []
    log.remove("source=log")
    assert "is not the store" in errors(log.run())[0]

    assert (errors(run_later(log, 11)), log.ids()) == ([], [])
    assert (expired(log), history(log, **OLD)) == ([DAY1], notes(31, 90))


def test_a_rule_that_would_remove_the_copy_sooner_refuses_the_purge(site, s3, bucket):
    if s3.kind != "minio":
        pytest.skip("moto does not announce an object's expiry")
    rule = {"ID": "tidy", "Status": "Enabled", "Filter": {}, "Expiration": {"Days": 30}}
    s3.client().put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": [rule]}
    )
    site.use_bucket(s3, bucket).configure(store={"expire_after": "32d", "accept_expiry": True})
    assert "Lengthen the rule" in errors(site.install_log().run(last=DAY1))[0]
    assert len(site.ids()) == 30
    site.configure(store={"expire_after": "30d", "accept_expiry": False})
    assert (errors(site.run(last=DAY1)), site.ids()) == ([], [])
