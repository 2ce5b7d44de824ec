"""Queries and the Parquet copy, once the store's lifecycle rule has removed files."""

import shutil

import pytest

from retention_assets.errors import ConfigError, Damage
from retention_assets.history.output import fetch_frame
from retention_assets.history.parquet import NotCopied
from retention_assets.history.query import Question
from tests.journal.support import later
from tests.query.support import ask, copy_to_parquet, glob
from tests.query.test_parquet import both_ways, days_copied
from tests.restore.support import run
from tests.support.site import DAY1, DAY2, DAY3, at


def test_expired_days_are_named_by_a_query_and_emptied_in_the_copy(site, tmp_path):
    lake = tmp_path / "lake"
    site.configure(store={"expire_after": "10d"})
    run(site.install_log(rows=2, days=(DAY1, DAY2, DAY3)))
    site.sql("insert into log (at) values (%s)", at(DAY2))
    run(site)
    days_copied(site)
    shutil.rmtree(site.files(DAY1)[0].parent)
    for kind in ("jsonl.gz", "manifest.json"):
        site.files(DAY2, kind=kind)[0].unlink()

    with pytest.raises(Damage):  # too soon
        ask(site, "from log")
    assert [(type(each), each.day) for each in copy_to_parquet(site)] == [
        (NotCopied, DAY1),
        (NotCopied, DAY2),
    ]
    assert len(glob(lake, "id")) == 7

    old = later(12)  # with no journal, a day counts as ending in the last time zone
    question = Question("select id from log order by id", site.config, last=DAY3, **old)
    assert question.ask(fetch_frame)["id"].tolist() == [5, 6, 7]
    assert question.warnings == [f"log: the answer lacks some or all of {DAY1} to {DAY2}: expired."]
    with pytest.raises(ConfigError, match="has expired"):
        Question("from log", site.config, DAY1, DAY1, **old).ask(fetch_frame)
    assert days_copied(site, **old) == [DAY1, DAY2]
    assert both_ways(lake, "note") == [(5, "note 1"), (6, "note 2")]
    assert days_copied(site, **old) == []

    shutil.rmtree(site.store / "source=log")  # in the end the journal goes too
    assert days_copied(site, **old) == [DAY3]
    assert both_ways(lake, "note") == []
