"""The one DELETE of users' rows."""

from psycopg.sql import SQL, Composable

from retention_assets.postgres.compose import all_of, compose, joined
from retention_assets.postgres.records.rows import (
    Link,
    links,
    tally_of,
    with_queries,
    written_before,
)
from retention_assets.postgres.source import Source


def deleting(source: Source, condition: Composable) -> Composable:
    """Deletes the final records that meet `condition`, and returns the `Tally` of what went.

    Parents and children go in one statement. Foreign keys are checked, and cascade, only at its
    end, when the children are gone already.
    """
    queries = [
        (link.name, compose("{it} returning {outputs}", it=_delete(link), outputs=link.outputs))
        for link in _final(source, condition)
    ]
    tallies = joined(map(tally_of, source.tables), "\nunion all ")
    return joined([with_queries(queries), tallies], "\n")


def deleting_older(source: Source, condition: Composable, horizon: int) -> Composable:
    """Of a source with no children, only rows from before `horizon`. It returns no rows."""
    # None of our locks keeps a partition from being attached, with old rows that we never saw.
    inspected = compose("tableoid = any({oids}::oid[])", oids=list(source.root.partition_oids))
    (root,) = _final(source, all_of([condition, written_before(horizon), inspected]))
    return _delete(root)


def _final(source: Source, condition: Composable) -> list[Link]:
    return links(source, all_of([condition, source.final]))


def _delete(link: Link) -> Composable:
    return compose(
        "delete from {target} {using} where {condition}",
        target=link.target,
        using=compose("using {parent}", parent=link.parent) if link.parent else SQL(""),
        condition=link.condition,
    )
