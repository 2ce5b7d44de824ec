"""The resources. The configuration stays in a closure, so no password reaches run config."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, cast

from dagster import DagsterInstance, DagsterRun, InitResourceContext, resource

from retention_assets.config import Config
from retention_assets.graph.launches import found_edited
from retention_assets.graph.names import Names
from retention_assets.graph.s3 import ArchiveS3Resource
from retention_assets.graph.steps import Engine
from retention_assets.run.services import Services
from retention_assets.store.location import names_bucket, open_store


def build_resources(config: Config, names: Names, s3: ArchiveS3Resource | None) -> dict[str, Any]:
    @resource(
        required_resource_keys={names.s3},
        description="The database connections and the store that a run's steps share.",
    )
    def engine(init: InitResourceContext) -> Iterator[Engine]:
        def open_services() -> Services:
            credentials: ArchiveS3Resource = getattr(init.resources, names.s3)
            client = cache(lambda: credentials.get_client(config.store))
            store = open_store(config.store, client() if names_bucket(config.store) else None)
            instance, run = cast(DagsterInstance, init.instance), cast(DagsterRun, init.run)
            edited = partial(found_edited, instance, run, names)
            return Services(config, store=store, s3_client=client, found_edited=edited)

        with Engine(open_services) as shared:
            yield shared

    return {names.engine: engine, names.s3: s3 or ArchiveS3Resource()}
