import csv
import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from retention_assets import query, read_archive
from retention_assets.format.json_text import parse
from tests.query.support import ask, assert_readers_are_exact
from tests.restore.values import TYPES, add_columns, add_every_value, insert
from tests.support.site import DAY1, DAY2, DAY3, at


def with_values(site, **columns):
    """Each keyword is a column: its type, and then its values."""
    site.install_log(rows=0)
    add_columns(site, "log", {name: each[0] for name, each in columns.items()})
    for n, row in enumerate(zip(*(each[1:] for each in columns.values()), strict=True), 1):
        insert(site, "log", n, at(DAY1, n), "done", None, *row)
    site.archive()
    return site


def types_of(site):
    return dict(ask(site, "select column_name, column_type from (describe log)"))


def test_every_kind_of_value_comes_out_as_it_went_in(site, tmp_path):
    site.install_log(rows=0).sql(TYPES)
    add_every_value(site, at(DAY1))
    site.archive()
    assert_readers_are_exact(site)
    for kind in ("csv", "parquet"):
        assert query("from log", config=site.file, output=tmp_path / f"out.{kind}").rows == len(
            site.ids()
        )
    # The command keeps NumPy from pyarrow.
    assert site.cli("query", "from log", "--output", str(tmp_path / "cli.csv")).returncode == 0
    assert (tmp_path / "cli.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_columns_are_typed_so_that_sql_sorts_and_adds_them_rightly(site):
    with_values(
        site,
        amount=("numeric", "9.5", "10.125", "0.10000000000000000001"),
        price=("numeric(6,2)", "1.10", "-2", None),
        took=("interval", "9 days", "10 days 00:00:00.000001", "-1 mon +2 days"),
        until=("timestamptz", "infinity", "0044-03-15 12:00+00 BC", "2026-01-02 00:00+00"),
        tags=("int8[]", "{9007199254740993,NULL}", "{}", None),
        doc=("jsonb", '{"a": 0.10000000000000000001}', "null", None),
    )
    assert list(types_of(site).values())[4:] == [
        *("DECIMAL(38,0)", "DECIMAL(6,2)", "INTERVAL", "TIMESTAMP WITH TIME ZONE"),
        *("BIGINT[]", "JSON"),
    ]
    assert ask(site, "select sum(amount), max(amount), sum(price), max(took) from log") == [
        (
            Decimal("19.72500000000000000001"),
            Decimal("10.125"),
            Decimal("-0.90"),
            "10 days 00:00:00.000001",
        )
    ]
    assert ask(site, "select id, until, tags, doc is null from log order by until") == [
        (2, "0044-03-15T12:00:00+00:00 BC", [], False),
        (3, datetime(2026, 1, 2, tzinfo=UTC), None, True),
        (1, "infinity", [9007199254740993, None], False),
    ]


@pytest.mark.parametrize(
    ("kind", "plain", "odd"),
    [
        ("numeric(6,2)", "1.10", "NaN"),
        ("numeric", "1.10", "1234567890" * 4 + ".5"),
        ("timestamp", "2026-01-02T00:00:00", "294276-01-01T00:00:00"),
        ("json", "[1]", '["\\ud800"]'),
    ],
)
def test_a_value_that_fits_no_type_makes_its_column_text(site, kind, plain, odd):
    with_values(site, v=(kind, *[plain] * 11, odd))  # in the second block
    answer = query("select v from log", config=site.file)
    assert answer.frame["v"].tolist() == [*[plain] * 11, odd]
    assert [text.split(",")[0] for text in answer.warnings] == ["log.v is text here"]


def test_a_frame_is_the_same_as_read_archive_gives(site):
    with_values(
        site,
        n=("int2", "1", None),
        exact=("numeric", "0.10000000000000000001", None),
        f=("float4", "0.1", None),
        yes=("bool", "t", None),
        day=("date", "0044-03-15 BC", None),
        seen=("timestamp", "2026-01-02 03:04:05.000006", None),
        doc=("json", "null", None),
        items=("text[]", "{a,NULL}", None),
    )
    ours = query("from log", DAY1, DAY1, site.file).frame
    pd.testing.assert_frame_equal(ours, pd.concat(read_archive("log", DAY1, DAY1, site.file)))
    assert math.isnan(ask(site, "select 'nan'::double")[0][0])


def test_columns_that_were_added_dropped_or_retyped_make_one_table(site):
    site.install_log(rows=0).sql("alter table log add n int, add code int, add doc text")
    insert(site, "log", 1, at(DAY1), "done", "old", 7, 7, "plain")
    site.run(last=DAY1)
    site.sql("""alter table log drop note, add fresh bool, alter n type numeric(4,2),
                alter code type text, alter doc type jsonb using null""")
    insert(site, "log", 2, at(DAY2), "done", "1.25", "x", '{"a": 1.10}', True)
    site.run()
    assert ask(site, "select note, n, code, doc, fresh from log order by id") == [
        ("old", Decimal(7), "7", "plain", None),
        (None, Decimal("1.25"), "x", '{"a": 1.10}', True),
    ]
    assert types_of(site)["n"] == "DECIMAL(12,2)"
    assert query("select doc from log", DAY2, DAY3, site.file).warnings == []


def test_names_that_differ_in_case_or_need_quoting_keep_their_values(site):
    columns = {"a": ("int", 1), "A": ("int", 2), "a_1": ("int", 3), 'x"\\\n': ("json", "[1.10]")}
    frame = query('select * exclude (id, "at") from log', config=with_values(site, **columns).file)
    assert frame.frame.iloc[0, 2:].to_dict() == {
        "a": 1,
        "A_2": 2,
        "a_1": 3,
        'x"\\\n': [Decimal("1.10")],
    }


def test_csv_keeps_formulas_as_text_and_everything_else_as_it_is(site, tmp_path):
    risky = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]
    plain = ["-1.5", "a=b", 'say "x",\ny', ""]
    with_values(site, v=("text", *risky, *plain, None))
    sql = """select v as "=v", -id as n, [v] as listed from log order by id"""
    query(sql, config=site.file, output=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        heading, *rows = csv.reader(file)
    assert heading == ["'=v", "n", "listed"]
    assert [row[0] for row in rows] == [*(f"'{text}" for text in risky), *plain, ""]
    assert (rows[0][1], json.loads(rows[0][2])) == ("-1", ["=1+1"])
    assert (tmp_path / "out.csv").read_text().endswith('"",-12,"[""""]"\n,-13,[null]\n')


def test_computed_values_are_not_rounded_on_their_way_out(site, tmp_path):
    with_values(site, n=("int8", 2**63 - 1, 2**63 - 1), doc=("json", "[1.10,\n2]", "[]"))
    sql = """select sum(n) as total, [{'d': interval '1 us'}] as took, 0.5::decimal(1,1) as half,
                    map {1: max(doc)} as m, (1, null) as pair, list(doc order by id) as docs,
                    null as nothing, []::int[] as empty from log"""
    query(sql, config=site.file, output=tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == (
        '{"total":18446744073709551614,"took":[{"d":"00:00:00.000001"}],"half":0.5,"m":{"1":[]},'
        '"pair":{"1":1,"2":null},"docs":[[1.10, 2],[]],"nothing":null,"empty":[]}\n'
    )
    query(sql, config=site.file, output=tmp_path / "out.parquet")
    (row,) = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert (row["total"], row["took"]) == (2**64 - 2, [{"d": "00:00:00.000001"}])
    assert duckdb.read_parquet(str(tmp_path / "out.parquet"))["docs"].fetchall() == [
        (["[1.10,\n2]", "[]"],)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-0", Decimal("-0")),
        ('{"a": -0 }', {"a": Decimal("-0")}),
        ("[-0.0, 18446744073709551616, 1.10]", [Decimal("-0.0"), 2**64, Decimal("1.10")]),
        ("9" * 5000, Decimal("9" * 5000)),
        ('"\\ud800"', "\ud800"),
    ],
    ids=["zero", "nested zero", "numbers", "long", "half a pair"],
)
def test_json_in_a_frame_keeps_what_parsers_tend_to_lose(text, expected):
    assert repr(parse(text)) == repr(expected)
