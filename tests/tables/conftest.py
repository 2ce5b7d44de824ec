import pytest

from tests.tables.tables import Tables


@pytest.fixture
def tables(site):
    return Tables(site, separately=False)


@pytest.fixture(params=[pytest.param("one run", marks=pytest.mark.slow), "archive, then purge"])
def both_ways(site, request):
    """A separate purge finds its blocks again from the bounds in the manifest."""
    return Tables(site, separately=request.param != "one run")
