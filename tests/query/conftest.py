import uuid

import psycopg
import pytest

from tests.restore.support import run
from tests.support.site import DAY1, DAY2, DAY3, Site


@pytest.fixture(scope="module")
def shared_log(postgres, tmp_path_factory):
    """An archive of three days of 25 records, for tests that only read it."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        site = Site(postgres.url_for(name), tmp_path_factory.mktemp("shared"))
        run(site.install_log(rows=25, days=(DAY1, DAY2, DAY3)))
        site.db.close()
        admin.execute(f"drop database {name} with (force)")
    return site
