"""Steps that the tests of querying share."""

import json
import re
import shutil
from collections import Counter

import duckdb
import pandas as pd
import psycopg
from psycopg import sql

from retention_assets import query
from retention_assets.format.json_text import parts
from retention_assets.history.engine import ANSWER
from retention_assets.history.output import write_jsonl
from retention_assets.history.parquet import update_parquet
from retention_assets.run.services import Services
from retention_assets.store.lake import Lake


def deepest(site, kind="jsonb"):
    """How many levels of `nested` PostgreSQL accepts, less a few for the archive's own calls."""
    low, high = 2000, 1_000_000
    while high - low > 1:
        middle = (low + high) // 2
        try:
            site.sql(f"select length(%s::{kind}::text)", nested(middle))
            low = middle
        except psycopg.errors.StatementTooComplex:
            high = middle
    return low - 20


def nested(depth):
    """Arrays and objects in turn, as jsonb prints them."""
    return '[{"k\\"]": ' * (depth // 2) + "0.10000000000000000001" + "}]" * (depth // 2)


def ask(site, sql, first=None, last=None):
    """The answer's rows, with None for SQL NULL."""
    frame = query(sql, first, last, site.file).frame
    return [
        tuple(None if value is pd.NA else value for value in row)
        for row in zip(*(frame[name].tolist() for name in frame), strict=True)
    ]


def copy_to_parquet(site, *days, source="log", url="lake", **options):
    """The copy alone, with no run around it. It goes into `lake` beside the configuration."""
    config = site.configure(parquet={"url": url}).config
    del site.settings["parquet"]
    site.configure()
    archive = Services(config, **options).archive(source)
    return list(update_parquet(archive, Lake(config, source), *days))


def plain_duckdb():
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=offline)


def glob(folder, columns):
    with plain_duckdb() as duck:
        return duck.sql(f"select {columns} from '{folder}/**/*.parquet' order by 1").fetchall()


def assert_readers_are_exact(site, table="log", child=None):
    """`query` and the Parquet copy give the rows that are in the database."""
    folder = site.file.parent
    shutil.rmtree(folder / "lake", ignore_errors=True)
    assert {each.problem for each in copy_to_parquet(site)} == {None}
    query("from log", config=site.file, output=folder / "asked.jsonl")
    with plain_duckdb() as duck:
        files = f"read_parquet('{folder}/lake/**/*.parquet', hive_partitioning = false)"
        duck.execute(f"create view {ANSWER} as from {files}")
        write_jsonl(duck, folder / "copied.jsonl")
    for name in ("asked.jsonl", "copied.jsonl"):
        lines = (folder / name).read_text(encoding="utf-8").split("\n")[:-1]
        assert_exact(site, table, lines)
        if child:  # a child is the last field of its parent
            assert_exact(site, child, [row for line in lines for row in parts(parts(line)[-1])])


def assert_exact(site, table, lines):
    """PostgreSQL finds the same rows in `table` as in these JSON objects.

    Numbers are compared by value, since a decimal column pads them to one scale. json is compared
    by its text, but for line breaks, which a line cannot hold.
    """
    columns = site.sql(
        """select attname, format_type(atttypid, atttypmod), coalesce(b.typname, t.typname)
           from pg_attribute join pg_type t on t.oid = atttypid
           left join pg_type b on b.oid = t.typbasetype
           where attrelid = %s::regclass and attnum > 0 and not attisdropped order by attnum""",
        table,
    )
    found = [dict(zip(*[parts(line)[n::2] for n in (0, 1)], strict=True)) for line in lines]
    got, expected = [], []
    for position, (name, kind, base) in enumerate(columns):
        shown = "trim_scale({})::text" if base == "numeric" else "{}::text"
        select = sql.SQL(f"select {shown} from {{}}").format(*map(sql.Identifier, (name, table)))
        values = [each for (each,) in site.sql(select)]
        texts = [list(row.values())[position] for row in found]
        if base in ("json", "jsonb"):
            values = [_one_line(each) for each in values]
            texts = [_json_or_text(each, values) for each in texts]
        else:
            read = sql.SQL("select " + shown.format("{}::" + kind))
            texts = [site.value(read.format(sql.Literal(_input(each, base)))) for each in texts]
        got.append((name, texts))
        expected.append((name, values))
    for (name, texts), (_, values) in zip(got, expected, strict=True):
        assert Counter(texts) == Counter(values), name
    rows = [Counter(zip(*(texts for _, texts in each), strict=True)) for each in (got, expected)]
    assert rows[0] == rows[1]


def _one_line(text):
    return "null" if text is None else text.replace("\n", " ").replace("\r", " ").strip(" \t")


def _json_or_text(text, values):
    """A json column is text if one of its values has half a surrogate pair."""
    halves = any(
        re.search("[\ud800-\udfff]", _dumped(json.loads(each, **_KEEP_ALL))) for each in values
    )
    return _one_line(json.loads(text) if halves else text)


_KEEP_ALL = {"object_pairs_hook": list, "parse_float": str}


def _dumped(value):
    return json.dumps(value, ensure_ascii=False)


def _input(text, base):
    """PostgreSQL's input text for a JSON value."""
    value = json.loads(text, parse_float=str, parse_int=str)
    if isinstance(value, str) and base.startswith("_") and re.match(r"\[(?!-?\d+:)", value):
        value = json.loads(value, parse_float=str, parse_int=str)  # an array that became text
    if isinstance(value, list):
        return _array(value, ";" if base == "_box" else ",")
    return None if value is None else str(value)


def _array(value, comma):
    if isinstance(value, list):
        return "{" + comma.join(_array(each, comma) for each in value) + "}"
    return "NULL" if value is None else '"' + re.sub(r'(["\\])', r"\\\1", str(value)) + '"'
