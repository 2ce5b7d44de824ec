"""Archive PostgreSQL tables day by day, prove each copy, then purge the rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retention_assets.graph.build import build_definitions
    from retention_assets.graph.component import RetentionComponent
    from retention_assets.graph.s3 import ArchiveS3Resource
    from retention_assets.history.frames import read_archive
    from retention_assets.history.query import query

__all__ = ["ArchiveS3Resource", "RetentionComponent", "build_definitions", "query", "read_archive"]

_MODULES = {
    "ArchiveS3Resource": "graph.s3",
    "RetentionComponent": "graph.component",
    "build_definitions": "graph.build",
    "query": "history.query",
    "read_archive": "history.frames",
}


def __getattr__(name: str) -> Any:
    """Imported on demand, so that an application's `retention_assets.online` brings no Dagster."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    """`dg` finds the component by listing this module."""
    return sorted({*globals(), *__all__})
