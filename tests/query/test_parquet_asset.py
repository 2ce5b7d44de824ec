import pytest
from dagster import AssetCheckKey, AssetKey, AssetSelection, instance_for_test

from tests.cli.test_doctor import doctor
from tests.graph.support import Graph, evaluation
from tests.graph.test_schedule import launch, tick
from tests.query.support import glob
from tests.support.site import DAY1, DAY2, DAY3, TODAY, at

pytestmark = pytest.mark.slow

CHECK = AssetCheckKey(AssetKey(["log", "parquet"]), "row_count")


@pytest.fixture
def graph(site):
    site.configure(parquet={"url": "lake"}).install_log(rows=3, days=(DAY1, DAY2))
    with instance_for_test() as instance:
        yield Graph(site, instance)


def shown(graph, day):
    storage = graph.instance.event_log_storage
    (found,) = storage.get_asset_check_partition_info([CHECK], partition_keys=[str(day)])
    return found.is_current and found.latest_execution_status.value


def test_a_partition_is_copied_after_its_archive_and_checked(graph, tmp_path):
    assert graph.materialize(DAY1).success
    assert glob(tmp_path / "lake", "id") == [(1,), (2,), (3,)]
    assert graph.facts("log/parquet")["dagster/partition_row_count"] == 3
    assert shown(graph, DAY1) == "SUCCEEDED"

    (fault,) = graph.faults(graph.materialize(DAY2, "log/parquet"))
    assert "no archive" in fault.message


def test_the_check_alone_finds_a_lost_file_and_writes_nothing(graph, tmp_path):
    def check():
        result = graph.select(AssetSelection.checks(CHECK), tags={"dagster/partition": str(DAY1)})
        assert result.success
        return evaluation(result, "row_count").passed

    graph.materialize(DAY1)
    assert check()
    (file,) = (tmp_path / "lake").rglob("*.parquet")
    file.unlink()
    assert (check(), file.exists()) == (False, False)


def test_a_copy_that_fails_blocks_no_purge_and_the_next_run_makes_it(graph, site, tmp_path):
    (tmp_path / "lake").write_text("in the way")
    assert not graph.materialize(DAY1).success
    assert (site.ids(), shown(graph, DAY1)) == ([4, 5, 6], "FAILED")
    failed = site.cli("run")
    assert (failed.returncode, site.ids()) == (1, [])
    assert "The Parquet copy FAILED" in failed.stdout
    assert "parquet.url" in failed.stderr
    assert "parquet.url" in doctor(site)[1][0]

    (tmp_path / "lake").unlink()
    assert doctor(site)[1] == []
    assert launch(graph, tick(graph, at(TODAY, 1.5))).success
    assert graph.days("log/parquet") == [DAY1, DAY2, DAY3]
    assert (len(glob(tmp_path / "lake", "id")), shown(graph, DAY1)) == (6, "SUCCEEDED")


def test_run_copies_what_it_archived_and_doctor_refuses_the_archive_s_own_place(graph, site):
    assert f"Copied to Parquet 3 days ({DAY1} to {DAY3}): 6 records." in site.cli("run").stdout
    assert "Parquet" not in site.cli("run").stdout
    site.configure(parquet={"url": "archive"})
    assert "overlaps" in doctor(site)[1][0]
    assert site.cli("run").returncode == 2
    assert list(site.store.rglob("*.parquet")) == []
