import shutil
from decimal import Decimal

import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import yaml

from retention_assets.errors import ConfigError
from retention_assets.history.parquet import NotCopied
from retention_assets.store.lake import Lake
from tests.query.support import copy_to_parquet, glob
from tests.restore.support import install_family, run
from tests.restore.test_first_release import EXPECTED, FIXTURE
from tests.support.site import DAY1, DAY2, DAY3, at
from tests.support.tamper import flip_byte


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


def days_copied(site, *days, **options):
    outcomes = copy_to_parquet(site, *days, **options)
    assert [each.problem for each in outcomes] == [None] * len(outcomes)
    return [each.day for each in outcomes]


def both_ways(lake, *columns):
    """The rows by id, on which a plain glob in DuckDB and a dataset in pyarrow must agree."""
    found = glob(lake, ", ".join(("id", *columns)))
    table = ds.dataset(lake, partitioning="hive").to_table(["id", *columns]).sort_by("id")
    assert [tuple(row.values()) for row in table.to_pylist()] == found
    return found


@pytest.mark.parametrize("store", ["directory", "bucket"])
def test_a_glob_is_right_before_and_after_a_new_revision(site, lake, store, request):
    settings = {}
    if store == "bucket":
        s3, bucket = map(request.getfixturevalue, ("s3", "bucket"))
        site.use_bucket(s3, bucket)
        settings = {"url": f"s3://{bucket}/lake"}

    def states():
        if store == "bucket":
            for each in s3.client().list_objects_v2(Bucket=bucket, Prefix="lake/")["Contents"]:
                (path := lake.parent / each["Key"]).parent.mkdir(parents=True, exist_ok=True)
                s3.client().download_file(bucket, each["Key"], path)
        return both_ways(lake, "state")

    site.install_log(rows=12, days=(DAY1, DAY2)).sql("update log set state = 'open' where id = 3")
    before = site.sql("select id, state from log order by id")
    run(site)
    Lake(site.configure(parquet={"url": "lake"} | settings).config, "log").require_writable()
    assert days_copied(site, **settings) == [DAY1, DAY2, DAY3]
    assert states() == before
    assert days_copied(site, **settings) == []

    site.sql("update log set state = 'done'")
    run(site)
    assert days_copied(site, **settings) == [DAY1]
    assert states() == [(n, "done") for n in range(1, 25)]
    files = sorted(path for path in lake.rglob("*") if path.is_file())
    assert files == [
        lake / f"source=log/instance=primary/date={day}/history.parquet"
        for day in (DAY1, DAY2, DAY3)
    ]
    assert pq.read_metadata(files[0]).row_group(0).column(0).compression == "ZSTD"


def test_children_are_nested(site, lake):
    run(install_family(site, rows=2))
    days_copied(site)
    tags = [{"item_id": 11, "tag": "twice"}] * 2
    assert both_ways(lake, "items")[0][1][0] == {
        "id": 11,
        "log_id": 1,
        "sku": "sku 1",
        "tags": tags,
    }


def test_the_first_release_s_days_are_copied(site, lake):
    shutil.copytree(FIXTURE / "store", site.store)
    site.configure(**yaml.safe_load((FIXTURE / "settings.yaml").read_bytes()))
    for source in ("log", "odd"):
        assert len(days_copied(site, source=source)) == 3
        folder = lake / f"source={source}"
        assert len(glob(folder, "1")) == ds.dataset(folder).count_rows() == len(EXPECTED[source])


def test_older_files_follow_when_one_day_needs_other_columns(site, lake):
    site.install_log(rows=1).sql(
        "alter table log add n int default 7, add amount numeric default 1"
    )
    run(site, last=DAY1)
    days_copied(site)
    site.sql("alter table log drop note, add fresh text, alter n type numeric(4,2)")
    site.sql("insert into log (at, n, amount, fresh) values (%s, 1.25, 0.125, 'x')", at(DAY2))
    run(site, last=DAY2)
    assert set(days_copied(site, DAY2, DAY2)) == {DAY1, DAY2}
    assert both_ways(lake, "note", "n", "amount", "fresh") == [
        (1, "note 1", 7, 1, None),
        (2, None, Decimal("1.25"), Decimal("0.125"), "x"),
    ]

    site.sql("insert into log (at, amount) values (%s, 'NaN')", at(DAY3))
    run(site)
    days_copied(site, DAY3, DAY3)
    assert both_ways(lake, "amount") == [(1, "1"), (2, "0.125"), (3, "NaN")]
    assert days_copied(site) == []


def test_a_column_is_not_hidden_by_a_folder_of_its_name(site, lake):
    site.install_log(rows=1).sql("""alter table log add source text default 'api',
                                    add "Date" int default 7""")
    run(site)
    days_copied(site)
    assert both_ways(lake, "source", "source_1", "Date_1") == [(1, "log", "api", 7)]


def test_a_file_that_was_lost_or_cut_short_is_written_again(site, lake):
    run(site.install_log(rows=2, days=(DAY1, DAY2, DAY3)))
    days_copied(site)
    first, second, third = sorted(lake.rglob("*.parquet"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-20])
    third.write_bytes(b"")
    (debris := first.with_name(".unfinished-0")).write_bytes(b"PAR1")
    assert days_copied(site) == [DAY1, DAY2, DAY3]
    assert (len(both_ways(lake)), debris.exists()) == (6, False)


def test_another_file_in_a_day_s_folder_is_reported_and_left(site, lake):
    run(site.install_log(rows=2))
    days_copied(site)
    ours = min(lake.rglob("*.parquet"))
    shutil.copy(ours, theirs := ours.with_name("copy.parquet"))
    (copied,) = copy_to_parquet(site)
    assert (copied.day, theirs.exists()) == (DAY1, True)
    assert "copy.parquet" in copied.problem


def test_a_damaged_day_gets_no_file_and_stops_no_other(site, lake):
    run(site.install_log(rows=25, days=(DAY1, DAY2)))
    flip_byte(site.files(kind="jsonl.gz")[0])
    failed, *copied = copy_to_parquet(site)
    assert (type(failed), failed.day, len(copied)) == (NotCopied, DAY1, 2)
    assert both_ways(lake) == [(n,) for n in range(26, 51)]


@pytest.mark.parametrize(
    ("archive", "copy", "apart"),
    [
        ("s3://b/logs", "s3://b/logs/", False),
        ("s3://b", "s3://b/source=log/x", False),
        ("s3://b/source=log", "s3://b", False),
        ("archive", "link", False),
        ("archive", "x/../archive", False),
        ("s3://b/logs", "s3://b/logs2", True),
        ("s3://b", "s3://b/lake", True),
        ("s3://b/logs", "s3://c/logs", True),
    ],
)
def test_a_place_among_the_archive_s_files_is_refused(site, tmp_path, archive, copy, apart):
    (tmp_path / "link").symlink_to(tmp_path / "archive")
    sources = {"log": {"table": "log", "time_column": "at"}}
    store = {"url": archive, "endpoint_url": "http://127.0.0.1:1"}
    site.configure(store=store, parquet={"url": copy}, sources=sources)
    if apart:
        assert Lake(site.config, "log").key(DAY1).endswith(f"date={DAY1}/history.parquet")
    else:
        with pytest.raises(ConfigError, match="overlaps"):
            Lake(site.config, "log")
