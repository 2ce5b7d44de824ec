import hashlib
import math
import shutil
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pytest

from retention_assets import read_archive
from retention_assets.errors import ConfigError, Refused
from tests.restore.support import archive, install_family, read, run
from tests.support.docs import example
from tests.support.site import DAY1, DAY2, DAY3, at
from tests.support.tamper import flip_byte

PAGE = "docs/reading-archives.md"


@pytest.fixture
def revised(site):
    """Rows that finished after a purge, one of them on another day. Gives each id's result."""
    site.install_example(rows=25, pending=3, days=(DAY1, DAY2))
    results = dict(site.sql("select id, result from tb_integration_log"))
    run(site)
    stuck = site.ids("tb_integration_log")
    site.sql("update tb_integration_log set created_at = %s where id = %s", at(DAY1), stuck[-1])
    site.sql("update tb_integration_log set result = 'failure' where id <> %s", stuck[0])
    run(site)
    stored = site.files(source="integration", kind="jsonl.gz")[0]
    shutil.copy(stored, stored.with_name("r000009-20990101T000000000000Z-00000000.jsonl.gz"))
    return results | dict.fromkeys(stuck[1:], "failure")


def test_the_pandas_example_combines_revisions_without_a_database(site, revised, monkeypatch):
    site.configure(database={"url": {"env": "RETENTION_TEST_UNSET_URL"}})
    monkeypatch.setenv("RETENTION_CONFIG", str(site.file))
    code = (
        example(PAGE, "python", "With pandas")
        .replace("2026-08-01", str(DAY1))
        .replace("2026-08-03", str(DAY3))
    )
    exec(code, names := {})
    assert sorted(names["failures"]["id"]) == sorted(i for i in revised if revised[i] == "failure")

    frames = list(read_archive("integration", DAY1, DAY3))
    assert max(map(len, frames)) <= 10
    assert sorted(pd.concat(frames)[["id", "result"]].itertuples(index=False)) == sorted(
        revised.items()
    )


def test_frames_change_no_value(site):
    site.install_log(rows=0)
    site.sql(
        """create domain big as int8;
           alter table log add n big, add exact numeric, add f float8, add yes bool, add doc jsonb,
                           add raw json, add list int8[], add seen_at timestamp"""
    )
    site.sql(
        r"""insert into log values
            (1, %s, '007', '2026-01-02', 9007199254740993,
             1234567890123456789012345678901234567890.10, 'NaN', true, 'null', '["\u0000"]',
             '{9007199254740993,NULL}', 'infinity'),
            (2, %s, '1e3', null, null, null, null, null, null, null, null, null),
            (3, %s, '', 'NA', -1, 1e5000, '-0', false, '{"a": 0.10000000000000000001}', '1',
             '[0:0]={1}', '0001-01-01')""",
        *[at(DAY1, 0.000001)] * 3,
    )
    archive(site)
    frame = read(site)
    huge, long = Decimal("1e5000"), Decimal("1234567890123456789012345678901234567890.10")
    expected = {
        "state": ["007", "1e3", ""],
        "note": ["2026-01-02", pd.NA, "NA"],
        "n": [9007199254740993, pd.NA, -1],
        "f": [math.nan, pd.NA, -0.0],
        "yes": [True, pd.NA, False],
        "doc": [None, pd.NA, {"a": Decimal("0.10000000000000000001")}],
        "raw": [["\0"], pd.NA, 1],
        "list": [[9007199254740993, None], pd.NA, "[0:0]={1}"],
        "seen_at": ["infinity", pd.NA, datetime(1, 1, 1)],
    }
    assert {name: repr(frame[name].tolist()) for name in expected} == {
        name: repr(values) for name, values in expected.items()
    }
    assert (str(frame["exact"][0]), frame["exact"][2]) == (str(long), huge)
    assert frame["exact"][1] is pd.NA
    assert frame["at"].tolist() == [at(DAY1, 0.000001).astimezone(UTC)] * 3
    assert list(map(str, frame.dtypes[["n", "at"]])) == ["Int64", "datetime64[us, UTC]"]


def test_frames_have_children_and_every_column_of_the_range(site):
    install_family(site, rows=1)
    run(site)
    site.sql("alter table log drop note, add n int8")
    site.sql("insert into log (at, n) values (%s, 9007199254740993)", at(DAY2))
    run(site)
    frame = read(site).set_index("id").sort_index()
    assert repr(frame[["note", "n"]].to_numpy().tolist()) == (
        "[['note 1', <NA>], [<NA>, 9007199254740993]]"
    )
    assert [[len(item["tags"]) for item in items] for items in frame["items"]] == [[2, 2], []]
    assert read(site, DAY3, DAY3).shape == (0, 5)


def test_damage_is_raised_before_the_first_frame_unless_skipped(site):
    site.install_log(rows=2, days=(DAY1, DAY2))
    run(site)
    flip_byte(site.files(kind="jsonl.gz")[0])
    with pytest.raises(Refused, match="not whole"):
        read_archive("log", DAY1, DAY3, site.config)
    assert read(site, skip_damaged=True)["id"].tolist() == [3, 4]
    with pytest.raises(ConfigError, match="not a day"):
        read(site, "yesterday")


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_everyday_tools_agree_with_the_manifests(site):
    site.install_example(rows=25, pending=3, days=[DAY1])
    archive(site)
    for source, day in (("audit", DAY1), ("integration", DAY1), ("audit", DAY2)):
        (manifest,) = site.manifests(day, source)
        stored = site.store / manifest["object_key"]

        def shell(command, stored=stored):
            script = ["bash", "-o", "pipefail", "-c", command, "shell", stored]
            return subprocess.run(script, capture_output=True, check=True).stdout

        assert shell('gzip -t "$1" && sha256sum "$1"').split()[0].decode() == manifest["sha256"]
        assert hashlib.sha256(shell('zcat "$1"')).hexdigest() == manifest["content_sha256"]
        counts = shell("""zcat "$1" | jq -s 'length, (map(.resources | length) | add // 0)'""")
        children = manifest["child_counts"].get("resources", 0)
        assert list(map(int, counts.split())) == [manifest["record_count"], children]
        assert len(pd.read_json(stored, lines=True)) == manifest["record_count"]
