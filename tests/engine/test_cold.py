"""A day goes on while its object is in cold storage, unless that could hide an edit."""

import pytest

from retention_assets.run.outcomes import Failed
from tests.restore.support import install_family, notes_both_ways, restore, run
from tests.support.s3_proxy import error, s3_proxy
from tests.support.site import DAY1, DAY2, at, only

FINISH = "update log set state = 'done', note = 'finished' where id = {}"


@pytest.fixture
def proxy(site, s3, bucket):
    """Records 5, 15, 16, 17 and 25 are pending."""
    with s3_proxy(s3) as proxy:
        install_family(site.use_bucket(proxy, bucket), rows=30)
        site.sql("update log set state = 'open' where id in (5, 15, 16, 17, 25)")
        yield proxy


def freeze(site, proxy):
    cold = site.entry().manifest_key.replace("manifest.json", "jsonl.gz")
    proxy.play(error(403, "InvalidObjectState"), on="GetObject", key=cold)


def test_rows_that_finish_move_and_vanish_are_told_apart(site, proxy):
    run(site, last=DAY1)
    freeze(site, proxy)
    site.sql(f"""{FINISH.format(15)}; update log set at = '{at(DAY2)}' where id = 17;
                 delete from item where log_id = 16; delete from log where id = 16;
                 insert into log (at, note) values ('{at(DAY1)}', 'note 31')""")
    run(site, last=DAY2)
    assert (site.ids(), site.entry().vanished_count) == ([5, 17, 25], 1)
    freeze(site, proxy)
    site.sql(f"{FINISH.format(5)}; alter table log rename note to remark")
    run(site, last=DAY2)
    assert (site.ids(), site.entry().vanished_count) == ([17, 25], 1)

    proxy.heal()
    assert restore(site, DAY1, DAY2).vanished == 1
    assert site.sql("select id, coalesce(note, remark) from back.log order by id") == [
        (n, "finished" if n in (5, 15) else f"note {n}") for n in range(1, 32)
    ]


def test_a_day_that_is_still_online_goes_on_unless_a_final_record_has_changed(site, proxy):
    site.archive(last=DAY1)
    freeze(site, proxy)
    site.sql(f"{FINISH.format(15)}; update log set note = 'edited' where id = 14")
    assert "Glacier" in str(only(site.run(last=DAY1), Failed)[0].error)
    assert len(site.ids()) == 30
    site.sql("update log set note = 'note 14' where id = 14")
    run(site)
    assert (site.ids(), len(notes_both_ways(site))) == ([5, 16, 17, 25], 30)
