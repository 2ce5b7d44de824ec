"""Awkward values of many types, as PostgreSQL's input text."""

from psycopg import sql

TYPES = """
create extension hstore;
create extension citext;
create schema "Odd Schema";
create type "Odd Schema"."Mo""od" as enum ('sad', 'it''s "ok"', 'NULL', '');
create domain positive as numeric(12, 2) check (value > 0);
create domain document as jsonb;
create domain numbers as int[];
create domain instant as timestamptz;
create type pair as (n positive, mood "Odd Schema"."Mo""od", doc json, at timestamptz, m hstore);
create domain tagged as pair;
create type floatrange as range (subtype = float8)"""

_TEXTS = ["", "null", "\"'\\ \\u0000 \\N %s {x} $1", "\t\r\n\x01\x1f\x7f", "é\u2028😀", " 007 "]
_FLOATS = ["NaN", "Infinity", "-Infinity", "-0", "0.1", "1e-37", "16777217", "0.30000000000000004"]
_DATES = ["infinity", "-infinity", "0044-03-15 BC", "2026-01-02", "20000-01-01"]
_INSTANTS = [*_DATES, "2026-08-18 23:59:59.999999+08", "1800-01-01 00:00 Asia/Shanghai"]
_DOCUMENTS = ["null", '"null"', '""', "true", "1.10", "[]", "[null]", '{"$exact": {"a": "\\n"}}']
_PAIRS = ["(,,,,)", '(1.5,sad,null,2026-01-02 03:04+08,"a=>b")', '(,"","{""a"":\n1}",infinity,)']

VALUES = {
    "text": _TEXTS,
    "varchar(40)": _TEXTS,
    "char(5)": ["", "a", " a  "],
    '"char"': ["", "a", "\\"],
    "name": ["", "Mixed Case"],
    "citext": ["MiXed"],
    "smallint": ["-32768", "0"],
    "bigint": ["9007199254740993", "-9223372036854775808"],
    "oid": ["4294967295"],
    "numeric": ["1234567890" * 4 + ".000", "NaN", "Infinity", "1e-300", "1e5000", "0.0"],
    "numeric(5,-2)": ["12345"],
    "real": _FLOATS,
    "double precision": [*_FLOATS, "5e-324", "1.7976931348623157e308"],
    "money": ["-92233720368547758.08", "1234.5"],
    "boolean": ["t", "f"],
    "date": _DATES,
    "timestamp": _INSTANTS,
    "timestamptz": _INSTANTS,
    "timestamp(2) with time zone": _INSTANTS,
    "time": ["24:00", "00:00:00.000001"],
    "timetz": ["01:02:03+05:45:10"],
    "interval": ["-1 year 2 mons -3 days 04:05:06.000007", "-1 day -1 hour", "36 hours", "0"],
    "interval day to second(3)": ["1 day 00:00:00.123"],
    "bytea": ["", "\\x00ff5c0a22"],
    "uuid": ["00000000-0000-0000-0000-00000000000a"],
    "inet": ["192.0.2.1", "192.0.2.1/24", "2001:db8::1"],
    "cidr": ["192.0.2.1/32"],
    "macaddr": ["08:00:2b:01:02:03"],
    "bit(3)": ["010"],
    "bit varying": ["", "0010"],
    "point": ["(0.1,NaN)"],
    "tsvector": ["'it''s':1A b"],
    "jsonpath": ['$.a[*] ? (@ > "x")'],
    "pg_lsn": ["16/B374D848"],
    "regclass": ["pg_class", "log"],
    "xml": ["", "a &amp; b", "<!DOCTYPE a><a/>"],
    "int2vector": ["", "1 2"],
    "json": [
        *_DOCUMENTS,
        '{"a": 1,\r\n "a": 2}',
        ' {"b":1e400 , "a":-0}\t',
        '{"a": 1, "a": "\\u00e9\\/"}',
        '["\\u0000"]',
        '{"\\ud800": "\\\\u0000"}',
        '["\\udc00\\ud83d\\ude00"]',
        '["\\ud83d\\ude00", "\\\\\\uD83D", "\\ud83d\\\\\\ude00"]',
        '"\\ud83d\\ud83d\\ude00"',
    ],
    "jsonb": [*_DOCUMENTS, '{"n": 12345678901234567890.123456789012345678900, "s": "\\u0001😀"}'],
    "document": _DOCUMENTS,
    "int[]": ["{}", "{NULL}", "{{1,2},{3,NULL}}", "[0:1]={1,2}", "[1:1][-2:-1]={{1,2}}"],
    "numbers": ["{}", "[11:11]={1}", "{{1}}"],
    "numbers[]": ['{"{1}","{2,3}",NULL}'],
    "text[]": ['{"",NULL,"NULL","a,b","\\"{","[1]"}', '[2:2]={"\n"}'],
    "varchar(3)[]": ["{abc}"],
    "float8[]": ["{NaN,-0,0.30000000000000004}"],
    "timestamptz[]": ['{infinity,"2026-01-02 03:04+08"}'],
    "bytea[]": ['{"\\\\x00"}'],
    "box[]": ["{(1,1),(0,0);(2,2),(0,0)}"],
    "json[]": ['{null,"null","[1,\n2]","\\"\\\\u0000\\""}'],
    "jsonb[]": ['{null,"null","[1]","{}"}'],
    "int4range": ["empty", "(,5]"],
    "tstzrange": ["[2026-01-02 03:04+08,infinity)"],
    "datemultirange": ["{}", "{[2026-01-02,2026-02-01)}"],
    "floatrange": ["(0.1,0.30000000000000004]"],
    "floatmultirange": ["{(0.1,0.2]}"],
    "hstore": ["", '"a\\"b"=>NULL, ""=>"NULL", n=>1'],
    "hstore[]": ['{"a=>b",""}'],
    '"Odd Schema"."Mo""od"': ["sad", 'it\'s "ok"', "NULL", ""],
    '"Odd Schema"."Mo""od"[]': ['{"NULL",NULL,""}', "[0:0]={sad}"],
    "positive": ["1.5"],
    "instant": _INSTANTS,
    "pair": _PAIRS,
    "tagged": _PAIRS,
    "pair[]": ['{"(,,,,)",NULL}'],
}


def add_columns(site, table, columns):
    """`columns` maps names to what follows them in a table's definition."""
    for name, kind in columns.items():
        add = sql.SQL("alter table {} add {} {}")
        site.sql(add.format(sql.Identifier(table), sql.Identifier(name), sql.SQL(kind)))


def insert(site, table, *values):
    literals = sql.SQL(", ").join(map(sql.Literal, values))
    site.sql(sql.SQL("insert into {} values ({})").format(sql.Identifier(table), literals))


def add_every_value(site, instant):
    """Gives the empty table `log` a column of each type, and rows that hold each value and NULL."""
    add_columns(site, "log", {f"of {kind}": kind for kind in VALUES})
    for n in range(max(map(len, VALUES.values())) + 1):
        values = (each[n] if n < len(each) else None for each in VALUES.values())
        insert(site, "log", n + 1, instant, "done", None, *values)
