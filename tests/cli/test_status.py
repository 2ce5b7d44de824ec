import json
import shutil
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from retention_assets.admin.holds import add_hold, release_hold
from retention_assets.cli.main import app
from retention_assets.errors import ConfigError, DatabaseError
from tests.restore.support import add_late_row, restore, run
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at
from tests.support.tamper import flip_byte


def status(site, *arguments, **options):
    command = ["status", *map(str, arguments), "--config", str(site.file)]
    result = CliRunner().invoke(app, command, catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def facts(site, *arguments, source="log"):
    return json.loads(status(site, "--json", *arguments))["sources"][source]


def samples(site):
    families = text_string_to_metric_families(status(site, "--prometheus"))
    return {
        (sample.name, sample.labels.get("state") or sample.labels.get("step")): sample.value
        for family in families
        for sample in family.samples
    }


def hold(site, day, reason):
    with site.services() as services:
        add_hold(services, "log", day, day, reason)


@pytest.fixture
def week(site):
    """Six days: purged, pending left, held, failed, archived and missing."""
    days = [TODAY - timedelta(n) for n in range(6, 0, -1)]
    site.configure(start_date=days[0]).install_log(rows=10, days=days)
    site.sql("update log set state = 'open' where id in (11, 12)")
    hold(site, days[2], "case 7")
    site.archive(last=days[4])
    flip_byte(site.files(days[3], kind="jsonl.gz")[0])
    site.purge(last=days[4])
    return days


def test_all_three_forms_tell_the_same_facts(site, week):
    stored = sum(path.stat().st_size for path in site.store.rglob("*.jsonl.gz"))
    shutil.rmtree(site.store)
    site.sql("drop table log")
    states = ["purged", "pending_left", "held", "failed", "archived", "missing"]
    records = {"archived": 50, "purged": 18, "pending": 2, "referred": 0, "vanished": 0}

    log = facts(site)
    assert [(day["day"], day["state"]) for day in log["calendar"]] == [
        (str(day), state) for day, state in zip(week, states, strict=True)
    ]
    assert (log["records"], log["stored_bytes"], log["failures"]) == (records, stored, 1)
    assert (log["blocker"]["day"], log["blocker"]["reason"]) == (str(week[3]), "failed")
    assert "jsonl.gz is damaged" in log["blocker"]["error"]

    metrics = samples(site)
    assert [metrics["retention_days", state] for state in states] == [1] * 6
    assert {state: metrics["retention_records", state] for state in records} == records
    assert metrics["retention_stored_bytes", None] == stored
    assert metrics["retention_failed_days", "gate"] == metrics["retention_blocked", None] == 1
    assert metrics["retention_online_from_timestamp_seconds", None] == at(week[2], 0).timestamp()
    assert 0 <= metrics["retention_newest_archive_age_seconds", None] < 3600

    text = status(site)
    months = {line[2:9]: line[11:42] for line in text.splitlines() if line[2:6].isdigit()}
    assert "".join(months[f"{day:%Y-%m}"][day.day - 1] for day in week) == "#phXa."
    assert f"from {week[2]} 00:00 Asia/Shanghai" in text
    assert "50 archived, 18 purged, 2 pending, 0 referred, 0 vanished" in text
    assert f"{week[3]} has failed, so no later day is purged: {log['blocker']['error']}" in text
    assert f"{week[2]} to {week[2]}: case 7" in text


def test_a_range_narrows_the_days_and_still_shows_an_earlier_blocker(site, week):
    log = facts(site, "--from", week[4], "--to", TODAY + timedelta(9))
    assert [day["day"] for day in log["calendar"]] == [str(week[4]), str(week[5])]
    assert (log["records"]["archived"], log["holds"]) == (10, [])
    assert log["blocker"]["day"] == str(week[3])
    assert facts(site, "--to", week[1])["blocker"] is None
    assert "0 archived" in status(site, "--from", TODAY)


def test_a_day_counts_whole_after_a_later_revision_and_vanished_rows_show(site):
    site.install_log(rows=10, days=[DAY1, DAY2]).sql("update log set state = 'open' where id = 1")
    site.archive()
    site.sql("delete from log where id > 17")
    site.run()
    site.sql("update log set state = 'done'")
    site.run()
    first, second, _ = facts(site)["calendar"]
    assert (first["revision"], first["state"]) == (2, "purged")
    assert first["records"] == {
        "archived": 10,
        "purged": 10,
        "pending": 0,
        "referred": 0,
        "vanished": 0,
    }
    assert second["records"]["vanished"] == 3


def counts(site):
    records = facts(site)["records"]
    return records["archived"], records["purged"]


def purge_again(site):
    with site.services() as services:
        release_hold(services, "log", DAY1, DAY3)
    run(site)
    assert site.value("select count(*) from log where at < %s", at(TODAY, 0)) == 0


def test_records_that_are_restored_and_purged_again_count_once(site):
    run(site.install_log(rows=25))
    add_late_row(site)
    run(site)
    for _ in range(2):
        restore(site, into=None)
        site.sql("delete from log where id < 5")
        restore(site, into=None, include_vanished=True)
        assert counts(site) == (26, 26)
        run(site)
        assert counts(site) == (26, 0)
        assert [hold["reason"] for hold in facts(site)["holds"]] == ["restored"]
        purge_again(site)
        assert counts(site) == (26, 26)


def test_a_restore_counts_only_the_purged_records_that_it_did_bring_back(site):
    site.configure(limits={"workers": 1}).install_log(rows=28).archive()
    site.sql("delete from log where id > 25")
    run(site)
    site.sql("alter table log add constraint early check (id <= 20)")
    with pytest.raises(DatabaseError):
        restore(site, into=None)
    assert site.ids() == list(range(1, 21))
    purge_again(site)
    assert counts(site) == (25, 25)

    site.sql("alter table log drop constraint early")
    restore(site, into=None, include_vanished=True)
    purge_again(site)
    assert counts(site) == (28, 28)


def test_before_the_first_run_a_missing_day_blocks_and_the_archive_is_infinitely_old(site):
    site.install_example(rows=1)
    assert list(json.loads(status(site, "--json", "--source", "audit"))["sources"]) == ["audit"]
    audit = facts(site, source="audit")
    assert audit["blocker"] == {"day": str(DAY1), "reason": "missing", "error": None}
    assert audit["online_from"] is None
    assert samples(site)["retention_newest_archive_age_seconds", None] == float("inf")


def test_under_the_monthly_policy_a_pending_row_is_what_blocks(site):
    last = TODAY.replace(day=1) - timedelta(1)
    site.configure(start_date=last, purge={"policy": "monthly"}).install_log(days=[last])
    site.sql("update log set state = 'open' where id = 1")
    site.run()
    assert facts(site)["blocker"] == {"day": str(last), "reason": "pending", "error": None}


def test_five_years_fit_on_a_screen(site):
    first = TODAY - timedelta(1826)
    site.configure(start_date=first).install_log(rows=0)
    site.sql(
        "insert into tb_log_archive_run (source, instance_id, schema_version, archive_date, state,"
        " revision, record_count) select 'log', 'primary', 1, %s::date + n, 'purged', 1, 1000"
        " from generate_series(0, 1824) n",
        first,
    )
    text = status(site)
    assert len(text.splitlines()) < 15
    assert "all purged" in text
    assert "# purged (1,825)  . missing (1)" in text
    assert "1,825,000 archived" in text


def test_users_text_stays_text(site):
    site.install_log().archive()
    hold(site, DAY1, "[red]case[/nothing] :smile:")
    error = "no \x1b[2Jtable\n[link=x]y"
    site.sql("update tb_log_archive_run set error = %s where archive_date = %s", error, DAY3)
    text = status(site, env={"FORCE_COLOR": "1"})
    assert "[red]case[/nothing] :smile:" in text
    assert r"no \x1b[2Jtable\n[link=x]y" in text
    assert facts(site)["calendar"][2]["error"] == error
    assert "table" not in status(site, "--prometheus")


def test_pending_lists_the_keys_behind_the_boundary_and_no_content(site):
    site.configure(purge={"keep_days": 1}).install_log(rows=5, days=[DAY1, DAY3])
    site.sql("update log set state = 'open', note = 'private' where id in (2, 3, 4, 7)")
    site.run()
    listing = facts(site, "--pending")
    assert [row["key"] for row in listing["rows"]] == [{"id": "2"}, {"id": "3"}, {"id": "4"}]
    assert 2 * 86400 < listing["rows"][0]["age_seconds"] < 4 * 86400
    assert not listing["more"]

    heading, *rows = status(site, "--pending", "--limit", 2).splitlines()
    assert "the oldest 2" in heading
    assert [row.split()[-1] for row in rows] == ["id=2", "id=3"]
    assert f"{DAY1} 12:00:02+08:00" in rows[0]
    assert "private" not in status(site, "--pending") + status(site, "--pending", "--json")


def test_bad_usage_names_the_fix(site):
    site.install_log()
    for arguments, message in [
        (["--source", "nope"], "Use one of: log"),
        (["--from", DAY2, "--to", DAY1], "The range is empty"),
        (["--json", "--prometheus"], "Leave out --json"),
        (["--pending", "--to", DAY1], "Leave out --from"),
    ]:
        with pytest.raises(ConfigError, match=message):
            status(site, *arguments)
    site.sql("drop table tb_log_archive_run")
    result = site.cli("status")
    assert (result.returncode, result.stdout) == (2, "")
    assert "retention setup" in result.stderr


def test_a_mistyped_source_holds_and_releases_nothing_of_the_others(site):
    site.install_log(rows=1)
    hold(site, DAY1, "case 7")
    for command in (["add", "--reason", "case 8"], ["release"]):
        arguments = site.command("hold", *command, "--from", DAY1, "--source=log", "--source=lgo")
        assert "no source 'lgo'" in str(CliRunner().invoke(app, arguments[1:]).exception)
    assert [each["reason"] for each in facts(site)["holds"]] == ["case 7"]
