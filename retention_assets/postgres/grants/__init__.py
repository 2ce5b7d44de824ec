"""What `retention setup --grants` prints."""

from retention_assets.postgres.grants.script import Roles, grants_script

__all__ = ["Roles", "grants_script"]
