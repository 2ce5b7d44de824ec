import secrets

import pytest
from psycopg.conninfo import make_conninfo

from retention_assets.admin.grants import Roles, grants_script


@pytest.fixture
def use_least_privileges(site):
    """Applies the script of `setup --grants`, and switches to its archiver and purger."""

    def switch(url=site.url):
        roles = Roles(*(f"{name}_{secrets.token_hex(4)}" for name in ("app", "archiver", "purger")))
        with site.services() as services:
            site.sql(grants_script(services.database, services.config, roles))
        urls = {}
        for setting, role in (("url", roles.archiver), ("purge_url", roles.purger)):
            site.sql(f"alter role {role} password 'open'")
            urls[setting] = make_conninfo(url, user=role, password="open")
        site.configure(database=urls)
        return roles

    return switch
