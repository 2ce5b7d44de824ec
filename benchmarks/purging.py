"""The cases that archive and purge a day, against a shell pipeline. Each yields its lines."""

from datetime import UTC, datetime
from statistics import quantiles

from benchmarks import datasets
from benchmarks.datasets import INCIDENT_ROWS, MILLION, ZONE
from benchmarks.rig import Copy, checked
from benchmarks.writers import while_writing
from retention_assets.days import day_of
from retention_assets.demo import data
from retention_assets.demo.ui import dagster_home


def _figures(cost):
    standby = f", standby {cost.standby:.1f}" if cost.standby else ""
    return (
        f"{cost.seconds:.1f} s; core-seconds: primary {cost.primary:.1f}{standby}; "
        f"WAL {cost.wal / 1e6:,.1f} MB; tables from {cost.size_before / 1e6:,.0f} to "
        f"{cost.size_after / 1e6:,.1f} MB; {cost.megabytes:.0f} MB resident"
    )


def _against(name, cost, baselines):
    yield f"{name}: {_figures(cost)}"
    for other, baseline in baselines.items():
        yield (
            f"    against {other}: {baseline.seconds / cost.seconds:.2f}x as fast, at "
            f"{cost.primary / baseline.primary:.2f} of its primary's CPU and "
            f"{cost.wal / baseline.wal:.3f} of its WAL"
        )
    if cost.steps:
        archive, purge = cost.steps
        yield f"    archive: {_figures(archive)}"
        yield f"    purge: {_figures(purge)}"
        yield f"    the purge takes {purge.database / archive.database:.2f} of the archive's CPU"


def _on_one_server(rig, dataset):
    pipeline = rig.purging(dataset, Copy.pipeline)
    yield f"the pipeline: {_figures(pipeline)}"
    baselines = {"the pipeline": pipeline}
    yield from _against("nightly", rig.purging(dataset, Copy.nightly), baselines)
    one_run = rig.purging(dataset, Copy.one_run)
    yield from _against("one run", one_run, baselines)
    dagster = rig.purging(dataset, Copy.multiprocess)
    yield from _against("multiprocess", dagster, baselines | {"one run": one_run})


def _incident(rig):
    return datasets.integration(rig.rows(INCIDENT_ROWS))


def incident(rig):
    """3.14M integration rows, 458 pending"""
    return _on_one_server(rig, _incident(rig))


def audit(rig):
    """1M audit events with 2M resources"""
    return _on_one_server(rig, datasets.audit(rig.rows(MILLION)))


def wide(rig):
    """40,000 rows of 50 KB"""
    return _on_one_server(rig, datasets.wide(rig.rows(40_000)))


def narrow(rig):
    """10M rows of 5 integers"""
    return _on_one_server(rig, datasets.narrow(rig.rows(10 * MILLION)))


def uuid(rig):
    """3.14M integration rows with uuid keys and no time index"""
    return _on_one_server(rig, datasets.uuid_keys(_incident(rig)))


def _with_a_standby(rig, dataset, script, name):
    baselines = {"the pipeline": rig.purging(dataset, Copy.pipeline)}
    yield f"the pipeline, with no standby: {_figures(baselines['the pipeline'])}"
    with rig.standby(dataset):
        baselines[name] = rig.purging(dataset, script)
        yield f"{name}: {_figures(baselines[name])}"
        nightly = rig.purging(dataset, Copy.nightly)
    yield from _against("nightly", nightly, baselines)
    yield (
        f"    of the tables' size before, the WAL is {nightly.wal / nightly.size_before:.2%} "
        f"and {nightly.size_after / nightly.size_before:.2%} is left"
    )
    if dataset.truncates and nightly.size_after > nightly.size_before / 2:
        raise SystemExit(f"The partition was not truncated:\n{nightly.output}")


def standby(rig):
    """The incident, read on a standby"""
    return _with_a_standby(rig, _incident(rig), Copy.pipeline, "the pipeline on the standby")


def partitions(rig):
    """The incident in daily partitions, read on a standby and truncated"""
    dataset = datasets.partitioned(_incident(rig))
    return _with_a_standby(rig, dataset, Copy.truncating_script, "a script that truncates")


def writers(rig):
    """The incident, while pgbench inserts 200 of today's rows a second and updates each by id"""
    plain = _incident(rig)
    partitioned = datasets.partitioned(plain)

    def latency(name, dataset, trial):
        (cost,) = rig.medians((dataset, trial))
        p99, longest = quantiles(cost.latencies, n=100)[98], max(cost.latencies)
        return (
            f"{name}: p99 {p99:.1f} ms, longest {longest:.0f} ms, of {len(cost.latencies):,} "
            f"transactions in {cost.seconds:.1f} s; longest wait {cost.longest_wait:.0f} ms; "
            f"WAL {cost.wal / 1e6:,.0f} MB"
        )

    def during(name, dataset, way):
        return latency(name, dataset, checked(while_writing(way)))

    yield latency("alone", plain, while_writing(lambda copy: copy.measured("sleep", 5)))
    yield during("the pipeline", plain, Copy.pipeline)
    yield during("nightly", plain, Copy.nightly)
    yield during("one run", plain, Copy.one_run)
    # Without feedback the updates cancel the script's export, which has no second try.
    with rig.standby(plain, partitioned, hot_standby_feedback="on"):
        yield during("nightly, with a standby", plain, Copy.nightly)
        yield during("partitions, a script that truncates", partitioned, Copy.truncating_script)
        yield during("partitions, nightly", partitioned, Copy.nightly)


def year(rig):
    """A missed year of two sources, recorded in Dagster's PostgreSQL"""
    days = rig.days(365)
    dataset, first = datasets.backlog(day_of(datetime.now(UTC), ZONE), days)

    def catch_up(copy):
        copy.configure(sources=data.SOURCES, start_date=first)
        with dagster_home(rig.postgres) as home:
            return copy.retention("run", DAGSTER_HOME=str(home))

    yield f"{2 * days} days: {_figures(rig.purging(dataset, catch_up))}"
    with rig.standby(dataset):
        yield f"with a standby: {_figures(rig.purging(dataset, catch_up))}"
