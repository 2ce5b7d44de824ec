"""What workspace.yaml loads: the graph of $RETENTION_CONFIG, else of ./retention.yaml."""

from dagster import Definitions, in_process_executor

from retention_assets.graph.build import build_definitions

# In one process a run's steps share their connections, and Dagster is imported once.
defs = Definitions.merge(build_definitions(), Definitions(executor=in_process_executor))
