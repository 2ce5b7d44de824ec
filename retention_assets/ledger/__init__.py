"""Our own tables: the state of each day, its lease, checkpoints, holds and audit events."""
