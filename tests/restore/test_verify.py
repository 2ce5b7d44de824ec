import re
import shutil

import pytest

from retention_assets.history.verify import reverify_oldest
from tests.restore.support import add_late_row, archive, reseal, run, verified
from tests.support.site import DAY1, DAY2, DAY3, TODAY
from tests.support.tamper import flip_byte

NO_DATABASE = {"url": {"env": "RETENTION_TEST_UNSET_URL"}}


def findings(site, first=None, last=None):
    """Each with its day, and without the file's key."""
    with site.services() as services:
        days = verified(services, "log", first, last)
    return [
        (day.day, re.sub(r"^The file \S+\.(jsonl|manifest)\.\w+", r"\1", finding.subject))
        for day in days
        for finding in day.findings
    ]


@pytest.fixture
def purged(site):
    """Three purged days, the first with three revisions."""
    site.install_log(days=(DAY1, DAY2, DAY3))
    run(site)
    for _ in range(2):
        add_late_row(site)
        run(site)
    return site


def test_a_sound_store_passes_with_or_without_the_database(purged):
    assert findings(purged) == []
    assert purged.entry().verified_at is not None
    done = purged.configure(database=NO_DATABASE).cli("verify")
    assert done.returncode == 0
    assert done.stdout == "log: 3 days, 5 sound revisions of 92 records, no findings.\n"
    assert "skipped the comparison with the ledger" in done.stderr


def test_a_finding_is_printed_and_exits_with_1(purged):
    purged.files(DAY2, kind="jsonl.gz")[0].unlink()
    done = purged.cli("verify", "--source", "log")
    assert done.returncode == 1
    assert f"log {DAY2}  The file source=log/" in done.stdout


def test_each_kind_of_damage_is_found_from_the_store_alone(purged, tmp_path):
    site = purged.configure(database=NO_DATABASE)
    manifests, stored = site.files(), site.files(kind="jsonl.gz")[0]
    content, text = stored.read_bytes(), manifests[0].read_text()
    damages = {
        "jsonl is missing": stored.unlink,
        "jsonl is damaged: its size": lambda: stored.write_bytes(content[:-1]),
        # Byte 4 is in the gzip header's time stamp, which no CRC covers.
        "jsonl is damaged: its SHA": lambda: stored.write_bytes(content[:4] + b"!" + content[5:]),
        "jsonl is damaged: its SHA-256 of a block": lambda: reseal(manifests[2], other_member),
        "manifest is not JSON": lambda: manifests[0].write_text(text[:100]),
        "manifest is damaged: its checksum": lambda: manifests[0].write_text(
            text.replace(": 30,", ": 29,")
        ),
        "manifest is not the one that revision 2": lambda: reseal(manifests[0], other_rule),
        "manifest is not the one that the journal": lambda: reseal(manifests[2], other_rule),
        "manifest is missing": manifests[1].unlink,
        "manifest is missing.": manifests[2].unlink,
    }
    whole = shutil.copytree(site.store, tmp_path / "whole")
    for said, damage in damages.items():
        damage()
        ((day, subject),) = findings(site)
        assert (day, subject[: len(said)]) == (DAY1, said)
        shutil.copytree(whole, site.store, dirs_exist_ok=True)

    shutil.rmtree(stored.parent)
    assert findings(site) == [(DAY1, "manifest is missing.")] * 3


def other_member(fields):
    fields["blocks"][0]["compressed_sha256"] = "0" * 64


def other_rule(fields):
    fields.update(final_when="true")


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"purged": "1-31"}, "manifest lists lines"),
        ({"vanished": "30"}, "manifest lists lines"),
        ({"manifest_sha256": "0" * 64}, "manifest is not the one that revision 3"),
    ],
)
def test_a_manifests_list_of_earlier_lines_is_checked_without_the_journal(purged, edit, said):
    shutil.rmtree(purged.files()[0].parents[1] / "journal")
    purged.configure(database=NO_DATABASE)
    assert findings(purged) == []
    reseal(purged.files()[-1], lambda fields: fields["earlier"][0].update(edit))
    ((day, subject),) = findings(purged)
    assert (day, subject[: len(said)]) == (DAY1, said)


def test_days_not_yet_archived_are_findings_only_in_an_explicit_range(site):
    site.install_log()
    archive(site, last=DAY1)
    assert findings(site) == []
    assert findings(site, DAY2, TODAY) == [(day, "The day has no archive.") for day in (DAY2, DAY3)]


def test_debris_and_a_copy_under_another_prefix_are_no_findings(purged, s3, bucket):
    (purged.files()[0].parent / "r000009-20200101T000000000000Z-00000000.jsonl.gz").touch()
    client = s3.client()
    for path in purged.store.rglob("*.*"):
        key = f"logs/{path.relative_to(purged.store)}"
        client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())
    assert findings(purged.use_bucket(s3, bucket), DAY1, DAY3) == []


def test_damage_to_the_newest_revision_makes_the_next_run_write_another(site):
    site.install_log()
    archive(site)
    flip_byte(site.files(kind="jsonl.gz")[0])
    assert len(findings(site)) == 1
    assert site.entry().failed_step == "gate"
    archive(site)
    assert (site.entry().revision, site.entry().error) == (2, None)
    with site.services() as services:
        (day,) = verified(services, "log", DAY1, DAY1)
    assert [finding.superseded for finding in day.findings] == [True]
    assert site.entry().error is None


def test_a_purged_day_that_was_repaired_is_no_longer_failed(purged):
    stored = purged.files(DAY2, kind="jsonl.gz")[0]
    for failed_step in ("gate", None):
        flip_byte(stored)
        findings(purged)
        assert purged.entry(DAY2).failed_step == failed_step


def test_a_role_that_cannot_write_the_ledger_still_verifies(purged):
    purged.files()[-1].unlink()
    url = purged.url + "?options=-crole%3Dpg_read_all_data"
    purged.configure(database={"url": url})
    assert findings(purged) == [(DAY1, "manifest is missing.")]
    assert purged.entry().verified_at is None


def test_reverifying_takes_unchecked_days_first_and_then_the_longest_ago(purged):
    findings(purged, DAY1, DAY1)
    flip_byte(purged.files(DAY3, kind="jsonl.gz")[0])
    with purged.services() as services:
        stored, ledger = services.archive("log"), services.ledger("log")
        rounds = [list(reverify_oldest(stored, ledger, 2)) for _ in range(2)]
    assert [[(each.day, len(each.findings)) for each in done] for done in rounds] == [
        [(DAY2, 0), (DAY3, 1)],
        [(DAY1, 0), (DAY2, 0)],
    ]
