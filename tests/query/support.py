"""Steps that the tests of querying share."""

import psycopg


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
