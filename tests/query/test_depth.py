from decimal import Decimal

import pandas as pd
import pytest

from retention_assets import query, read_archive
from tests.query.support import deepest, nested
from tests.support.site import DAY1


@pytest.mark.parametrize("kind", ["jsonb", "json"])
def test_json_comes_back_at_any_depth(site, kind):
    site.install_log(rows=3).sql(f"alter table log add doc {kind}")
    depths = [2, 2000, deepest(site, kind) // 2 * 2]
    for row, depth in enumerate(depths, 1):
        site.sql(f"update log set doc = %s::{kind} where id = %s", f" {nested(depth)}", row)
    site.archive()

    answer = query("select doc, doc::text as text from log order by id", config=site.file).frame
    assert [text.strip() for text in answer["text"]] == list(map(nested, depths))
    for frame in (answer, pd.concat(read_archive("log", DAY1, DAY1, site.file))):
        for value, depth in zip(frame["doc"], depths, strict=True):
            for _ in range(depth // 2):
                (value,) = value
                value = value['k"]']
            assert value == Decimal("0.10000000000000000001")
