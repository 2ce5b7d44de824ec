"""The tables and settings that the model test plays on. To add one, add a line to SHAPES.

Each has a table `log` with the columns of COLUMNS, to which a step may add others.
"""

from dataclasses import dataclass, field

from tests.support.site import DAY1, DAY2, at

COLUMNS = "id int not null, at timestamptz not null, state text, note text"
INDEX = "create index on log (at)"
CHILD = "create table item (log_id int not null, label text); create index on item (log_id)"


def partitioned(table, columns, *bounds):
    """With a partition up to each bound."""
    ends = [f"'{bound}'" for bound in bounds]
    return f"create table {table} ({columns}) partition by range (at);" + "".join(
        f"create table {table}_{n} partition of {table} for values from ({start}) to ({end});"
        for n, (start, end) in enumerate(zip(["minvalue", *ends], ends, strict=False))
    )


@dataclass(frozen=True)
class Shape:
    ddl: str
    key: tuple[str, ...] = ("id",)
    """The columns of the primary key. With none, `id` is unique only if there are children."""
    children: bool = False
    source: dict = field(default_factory=dict)
    """Further settings of the source."""
    settings: dict = field(default_factory=dict)
    """Further sections of retention.yaml."""
    site: str = "site"
    """The fixture that gives the installation."""


SHAPES = {
    "keyed": Shape(f"create table log ({COLUMNS}, primary key (id)); {INDEX}"),
    "keyed with children": Shape(
        f"create table log ({COLUMNS}, primary key (id)); {INDEX}; {CHILD}",
        children=True,
        source={"rows_may_change": True},
    ),
    "keyless": Shape(f"create table log ({COLUMNS}); {INDEX}", key=()),
    "keyless with children and no time index": Shape(
        f"create table log ({COLUMNS}); {CHILD}", key=(), children=True
    ),
    "daily partitions, truncated": Shape(
        partitioned("log", COLUMNS, at(DAY1, 24), at(DAY2, 24)) + INDEX,
        key=(),
        source={"truncate_partitions": True},
    ),
    "partitions across midnight, truncated, read on a standby": Shape(
        partitioned("log", COLUMNS, at(DAY1, 5), at(DAY2, 5), at(DAY2, 24)) + INDEX,
        key=(),
        source={"truncate_partitions": True},
        site="standby_site",
    ),
}
