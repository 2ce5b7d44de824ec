import pytest

pytest_plugins = ["tests.support.fixtures"]


@pytest.fixture
def site(database_url, tmp_path):
    from tests.support.site import Site

    site = Site(database_url, tmp_path)
    yield site
    site.db.close()


@pytest.fixture
def standby_site(replication, tmp_path):
    """A site that reads on the standby of `replication`."""
    from tests.support.fixtures import new_database
    from tests.support.site import Site

    with new_database(replication.primary) as url:
        site = Site(url, tmp_path).use_standby(replication)
        yield site
        site.db.close()
