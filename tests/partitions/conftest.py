import pytest

from tests.support.site import DAY1, TODAY, at

COLUMNS = "id bigint, at timestamptz not null, state text default 'done', note text"


def add_partitions(site, table, days=1, offset=0.0, sub=""):
    """From DAY1 until after today: log_0, log_1 and so on. `offset` moves the bounds, in hours."""
    for n in range(-bool(offset), (TODAY - DAY1).days // days + 2):
        start, end = (at(DAY1, offset + 24 * days * k) for k in (n, n + 1))
        name = f"{table}_{n}".replace("-1", "before")
        bounds = f"from ('{start}') to ('{end}')"
        site.sql(f"create table {name} partition of {table} for values {bounds} {sub}")


def add_rows(site, days=3, each_day=48):
    """Evenly over the days from DAY1, with ids from 1. The fifth is pending."""
    site.sql(
        "insert into log (id, at, state, note) select n + 1, %s + n * interval '24 h' / %s, "
        "case when n = 4 then 'pending' else 'done' end, 'note ' || n "
        "from generate_series(0, %s) n",
        at(DAY1, 0),
        each_day,
        days * each_day - 1,
    )


def install(site, **settings):
    source = {"table": "log", "time_column": "at", "final_when": "log.state = 'done'"}
    return site.install(log=source | {"truncate_partitions": True} | settings)


def create_log(site, columns=COLUMNS):
    site.sql(f"""create table log ({columns}, primary key (id, at)) partition by range (at);
                 create index on log (at)""")


def files(site):
    """Each leaf's file node, which TRUNCATE changes and DELETE does not."""
    return dict(
        site.sql("select relname, relfilenode from pg_class where relispartition and relkind = 'r'")
    )


def truncated(site, before):
    return sorted(name for name, node in files(site).items() if node != before.get(name, node))


@pytest.fixture
def daily(site):
    create_log(site)
    add_partitions(site, "log")
    add_rows(site)
    return install(site)
