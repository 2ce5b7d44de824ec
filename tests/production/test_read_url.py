"""database.read_url, with real standbys."""

from retention_assets.run.outcomes import Failed
from tests.support.site import only


def errors(outcomes):
    return [str(failed.error) for failed in only(outcomes, Failed)]


def test_smoke(standby_site):
    site = standby_site.install_example(pending=2)
    assert errors(site.archive()) == []
    assert errors(site.purge()) == []
    assert len(site.ids("tb_integration_log")) == 6
