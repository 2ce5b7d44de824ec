"""What --grants, doctor, init and status say about partitions."""

import json

from retention_assets.admin.doctor import examine
from retention_assets.run.outcomes import Purged
from tests.partitions.conftest import install
from tests.production.conftest import use_least_privileges  # noqa: F401
from tests.support.site import DAY1, only


def findings(site, topic):
    return [(f.level, f.text) for f in examine(site.config) if f.subject == f"log: {topic}"]


def test_the_printed_grants_suffice_and_doctor_names_a_leaf_without_them(daily, request):
    roles = request.getfixturevalue("use_least_privileges")()
    assert [level for level, _ in findings(daily, "partitions")] == ["ok"]
    daily.sql(f"revoke truncate on log_1 from {roles.purger}")
    ((level, text),) = findings(daily, "partitions")
    assert (level, "log_1" in text, "--grants" in text) == ("advice", True, True)

    purged = only(daily.run(), Purged)

    assert [list(each.not_truncated) for each in purged] == [[], ["log_1"], []]
    assert daily.ids() == [5]
    status = json.loads(daily.cli("status", "--json").stdout)["sources"]["log"]
    assert status["freed_bytes"] == sum(each.freed_bytes for each in purged) > 0


def test_column_grants_suffice_where_no_row_stays(daily, request):
    install(daily, omit_columns="note").sql("delete from log where id = 5")
    request.getfixturevalue("use_least_privileges")()
    (purged,) = only(daily.run(last=DAY1), Purged)
    assert (purged.not_truncated, purged.freed_bytes > 0) == ({}, True)


def test_doctor_and_init_point_the_setting_out(daily, tmp_path):
    install(daily, truncate_partitions=False)
    assert "truncate_partitions" in findings(daily, "partitions")[0][1]
    daily.file.unlink()
    daily.cli("init", "--database-url", daily.url, "--table", "log", cwd=tmp_path)
    assert "# truncate_partitions: true" in daily.file.read_text()


def test_doctor_warns_when_pg_partman_would_drop_rows_first(daily):
    daily.sql("""create schema partman;
                 create table partman.part_config (parent_table text, retention text);
                 insert into partman.part_config values ('public.log', null)""")
    daily.configure(purge={"keep_days": 30})
    levels = []
    for retention in (None, "30 days", "1 year"):
        daily.sql("update partman.part_config set retention = %s", retention)
        levels.append([level for level, _ in findings(daily, "pg_partman")])
    assert levels == [[], ["problem"], ["advice"]]
