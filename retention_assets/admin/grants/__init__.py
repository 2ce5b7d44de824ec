"""What `retention setup --grants` prints."""

from retention_assets.admin.grants.script import Roles, grants_script

__all__ = ["Roles", "grants_script"]
