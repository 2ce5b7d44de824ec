"""Whatever differs between the rows, the manifest and the object, nothing is deleted."""

import hashlib
import logging

import pytest

from retention_assets.run.outcomes import Failed, Gated, Purged
from tests.support.site import DAY1, at, only
from tests.support.tamper import flip_byte, forge, overwrite

ALL = list(range(1, 31))


@pytest.fixture
def archived(site):
    site.install_log().archive(last=DAY1)
    return site


def failed_checks(site):
    (failed,) = only(site.purge(last=DAY1), Failed)
    return {check.name: check for check in failed.checks if not check.passed}


def stored(site):
    return site.files(kind="jsonl.gz")[-1]


DAMAGE = {
    "object missing": lambda site: stored(site).unlink(),
    "object truncated": lambda site: overwrite(stored(site), stored(site).read_bytes()[:-9]),
    "object extended": lambda site: overwrite(stored(site), stored(site).read_bytes() + b"\0"),
    "byte flipped": lambda site: flip_byte(stored(site)),
    "gzip header's clock flipped": lambda site: flip_byte(stored(site), 4),
    "manifest missing": lambda site: site.files()[-1].unlink(),
    "manifest emptied": lambda site: overwrite(site.files()[-1], b""),
    "manifest edited": lambda site: overwrite(
        site.files()[-1], site.files()[-1].read_bytes().replace(b'count": 30', b'count": 31')
    ),
    "manifest edited with care": lambda site: forge(
        site, lambda fields: fields.update(pending_count=7), ledger_too=False
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_revision_stops_the_purge_and_the_next_run_writes_another(
    archived, damage, caplog
):
    DAMAGE[damage](archived)

    assert list(failed_checks(archived)) == ["stored_object"]
    assert archived.ids() == ALL
    assert logging.CRITICAL in [record.levelno for record in caplog.records]
    assert archived.entry().failed_step == "gate"
    assert archived.value("select online_from from retention_window") is None

    assert not only(archived.run(last=DAY1), Failed)
    assert archived.ids() == []
    assert (archived.entry().revision, archived.entry().error) == (2, None)
    newest = archived.files()[-1].read_text()
    assert '"revision": 2' in newest
    assert '"previous_purged": false' in newest


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("status", "partial"),
        ("source", "other"),
        ("record_count", 31),
        ("compressed_bytes", 1),
        ("uncompressed_bytes", 1),
        ("sha256", "0" * 64),
        ("content_sha256", "0" * 64),
        ("range_end", at(DAY1, 23).isoformat()),
    ],
)
def test_each_claim_of_a_manifest_is_checked_even_if_the_ledger_vouches(archived, field, value):
    forge(archived, lambda fields: fields.update({field: value}))
    assert failed_checks(archived)
    assert archived.ids() == ALL


def test_a_blocks_lines_are_counted(archived):
    def claim_one_more(fields):
        fields["blocks"][0]["pending_counts"] = [1]
        fields["record_count"] += 1

    forge(archived, claim_one_more)
    assert "lines in a block is 10, not 11" in failed_checks(archived)["stored_object"].subject
    assert archived.ids() == ALL


def test_a_block_digest_that_fits_the_database_but_not_the_object_is_refused(archived):
    archived.sql("update log set note = 'note X' where id = 3")
    digest = failed_checks(archived)["online_sha256"].found
    forge(archived, lambda fields: fields["blocks"][0].update(final_sha256=digest))
    assert list(failed_checks(archived)) == ["stored_object"]
    assert archived.ids() == ALL


def test_an_edited_manifest_is_noticed_without_the_ledger(archived):
    path = archived.files()[-1]
    overwrite(path, path.read_bytes().replace(b'"pending_count": 0', b'"pending_count": 9'))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    archived.sql("update tb_log_archive_run set manifest_sha256 = %s", digest)
    assert "its checksum is" in failed_checks(archived)["stored_object"].subject


def test_a_changed_row_fails_with_both_digests_and_the_time_range_of_its_block(archived):
    archived.sql("update log set note = 'note XX' where id = 15")
    (check,) = failed_checks(archived).values()
    assert check.name == "online_sha256"
    assert check.expected == archived.manifests()[0]["blocks"][1]["final_sha256"] != check.found
    assert check.period == f"[{DAY1}T12:00:11+08:00, {DAY1}T12:00:21+08:00)"
    assert archived.ids() == ALL


def test_a_late_row_fails_the_counts_with_both_numbers(archived):
    archived.sql("insert into log (at) values (%s)", at(DAY1, 23))
    check = failed_checks(archived)["online_counts"]
    assert (check.expected, check.found) == ("30", "31")
    assert archived.ids() == [*ALL, 31]


def test_a_late_child_fails_the_counts_of_its_table(site):
    site.install_example(days=[DAY1]).archive("audit", last=DAY1)
    site.sql("insert into tb_audit_event_resource values (default, 7, 'order', 'late')")
    (failed,) = only(site.purge("audit", last=DAY1), Failed)
    assert "tb_audit_event_resource" in str(failed.error)
    assert len(site.ids("tb_audit_event_resource")) == 61


def test_a_pending_row_that_keeps_changing_does_not_block_the_rest(site):
    site.install_log().sql("update log set state = 'pending' where id = 15")
    site.archive(last=DAY1)
    site.sql("update log set note = repeat('retry ', 1000) where id = 15")
    site.sql(
        "insert into log (at, state) select at, null from log, generate_series(1, 50) where id = 15"
    )
    assert only(site.purge(last=DAY1), Purged)
    assert site.ids() == [15, *range(31, 81)]


@pytest.mark.parametrize(
    "change",
    [
        "alter table log add column extra int",
        "alter table log drop column note",
        "alter table log alter column note type varchar(100)",
    ],
)
def test_a_changed_column_needs_a_new_revision(archived, change):
    archived.sql(change)
    assert failed_checks(archived)
    assert archived.ids() == ALL
    archived.run(last=DAY1)
    assert (archived.ids(), len(archived.manifests())) == ([], 2)


@pytest.mark.parametrize("setting", ["where", "final_when"])
def test_a_changed_scope_or_rule_needs_a_new_revision(archived, setting):
    source = archived.settings["sources"]["log"]
    archived.configure(sources={"log": source | {setting: "id <= 20"}})
    assert failed_checks(archived)
    archived.run(last=DAY1)
    assert archived.ids() == list(range(21, 31))

    archived.configure(sources={"log": source}).run(last=DAY1)
    assert archived.ids() == []
    assert [record["id"] for record in archived.records()] == list(range(21, 31))


def test_a_changed_store_gets_its_own_revision_first(archived, tmp_path):
    archived.store = tmp_path / "elsewhere"
    archived.configure(store={"url": archived.store.as_uri()})
    assert (bool(only(archived.purge(last=DAY1), Failed)), len(archived.ids())) == (True, 30)
    archived.run(last=DAY1)
    assert (archived.ids(), len(archived.records())) == ([], 30)


def test_a_changed_zone_or_table_is_refused(archived):
    archived.sql("create table other (like log including all); insert into other table log")
    source = archived.settings["sources"]["log"]
    (failed,) = archived.configure(timezone="UTC").run()
    assert "archived with the timezone Asia/Shanghai" in str(failed.error)
    archived.configure(timezone="Asia/Shanghai", sources={"log": source | {"table": "other"}})
    (failed,) = archived.run()
    assert "archived with the table log" in str(failed.error)
    assert archived.ids() == archived.ids("other") == ALL


def test_a_span_that_has_grown_past_one_reading_is_still_counted_exactly(archived):
    late = "insert into log (at, state) select %s, %s from generate_series(1, %s)"
    archived.sql(late, at(DAY1, 1), "open", 1200)
    assert only(archived.work_on(), Gated)[0].pending == 1200
    archived.sql(late, at(DAY1, 1), "done", 1500)
    checks = failed_checks(archived)
    assert (checks["online_counts"].found, archived.ids()[:30]) == ("1530", ALL)
