"""The graph as another project embeds it, which leaves it with Dagster's default executor."""

from retention_assets import build_definitions

defs = build_definitions()
