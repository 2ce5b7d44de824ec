"""The jobs that an operator launches by hand: hold days, release them, and restore them."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import dagster
from dagster import JobDefinition, Nothing, OpExecutionContext, Out, Output, op
from pydantic import Field

from retention_assets.admin.holds import add_hold, release_hold
from retention_assets.config import Config
from retention_assets.graph.descriptions import listing, store_name
from retention_assets.graph.names import Names
from retention_assets.graph.refresh import changed_reasons
from retention_assets.graph.steps import day_in_config, job_of, recording
from retention_assets.run.restore import restore
from retention_assets.words import count


class Days(dagster.Config):
    first: str = Field(description="YYYY-MM-DD.")
    last: str | None = Field(default=None, description="YYYY-MM-DD, included. Default: `first`.")

    def range(self) -> tuple[date, date]:
        return day_in_config(self.first), day_in_config(self.last or self.first)


class Hold(Days):
    reason: str = Field(description="Why these days must stay online.")
    sources: list[str] = Field(default=[], description="All, if empty.")


class Release(Days):
    reason: str | None = Field(default=None, description="Only the holds with this reason.")
    sources: list[str] = Field(default=[], description="All, if empty.")


class Restore(Days):
    source: str
    into: str = Field(description="The schema in which tables of the same names are created.")


def operator_jobs(config: Config, names: Names) -> list[JobDefinition]:
    sources, store = listing(config.sources), store_name(config, config.store.url)
    shared: dict[str, Any] = {"out": Out(Nothing), "required_resource_keys": {names.engine}}

    @op(
        name=names.hold,
        description=f"Keeps days of {sources} online until they are released. They are still "
        "archived, and a purge that is under way stops.",
        **shared,
    )
    def hold(context: OpExecutionContext, config: Hold) -> Iterator[Any]:
        with recording(context, names) as recorder:
            first, last = config.range()
            for source in recorder.services.config.chosen_sources(config.sources):
                gone = add_hold(recorder.services, source, first, last, config.reason)
                context.log.info(f"{source}: {first} to {last} is on hold.")
                if gone:
                    context.log.warning(
                        f"{source}: {count(gone, 'day')} had rows purged already. A hold brings "
                        f"none back, but the job {names.restore} does."
                    )
                yield from changed_reasons(recorder, source)
        yield Output(None)

    @op(
        name=names.release,
        description=f"Releases held days of {sources}, so that the next run may purge them.",
        **shared,
    )
    def release(context: OpExecutionContext, config: Release) -> Iterator[Any]:
        with recording(context, names) as recorder:
            for source in recorder.services.config.chosen_sources(config.sources):
                days = release_hold(recorder.services, source, *config.range(), config.reason)
                context.log.info(f"{source}: released {count(days, 'day')}.")
                yield from changed_reasons(recorder, source)
        yield Output(None)

    @op(
        name=names.restore,
        description=f"Loads archived days from {store} into new tables, in a schema that you "
        f"name. The live tables are not touched. Sources: {sources}.",
        **shared,
    )
    def restore_into(context: OpExecutionContext, config: Restore) -> Iterator[Any]:
        with recording(context, names) as recorder:
            done = restore(recorder.services, config.source, *config.range(), into=config.into)
            for table, rows in done.inserted.items():
                context.log.info(f"Restored {count(rows, 'row')} into {table}.")
            if done.vanished:
                records = count(done.vanished, "record")
                context.log.warning(f"This includes {records} that vanished without a purge.")
        yield Output(None, metadata={"rows_restored_by_table": done.inserted})

    return [job_of(step) for step in (hold, release, restore_into)]
