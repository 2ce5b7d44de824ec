# Copy this file to $DAGSTER_HOME. docs/running.md says how to start Dagster.
storage:
  postgres:
    # A database of Dagster's own, as postgresql://user:password@host:5432/dagster
    postgres_url: {env: DAGSTER_POSTGRES_URL}

# One run at a time for each source, oldest day first. No row's safety depends on this.
# With the granularity `op`, a killed run would keep its slot.
concurrency:
  pools:
    granularity: run
    default_limit: 1

# Dagster's default leaves each run of a backfill in the queue for up to 5 seconds.
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config: {dequeue_interval_seconds: 1}

# Ends a run whose machine has gone, which frees its pools. The next run resumes its work.
run_monitoring:
  enabled: true
  max_runtime_seconds: 43200

telemetry:
  enabled: false
nux:
  enabled: false
