"""The digest of row versions. The rendering, the gate and the DELETE all take it from here.

PostgreSQL lists each row's tableoid, ctid and xmin, in whatever order it meets the rows. We sort
and hash the list, which costs far less here than there.
"""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable

from retention_assets.format.manifest import sha256
from retention_assets.postgres.records.ctid_lists import CTID, as_text
from retention_assets.postgres.records.rows import named, unhex
from retention_assets.postgres.source import Table

# A partition has its own columns in the catalog, which can be altered while it is detached.
_LAYOUTS = """
(select json_object_agg(leaf, concat_ws(' ', pg_relation_filenode(leaf),
            (select array_agg(xmin order by attnum) from pg_attribute
             where attrelid = leaf and attnum > 0)))
 from unnest({oids}) leaf where leaf is not null) as layouts"""
_LIST = """
string_agg({value}, null) filter (where final) as final_{field},
string_agg({value}, null) filter (where not final) as pending_{field}"""
_VALUES = {"oid": "oidsend(rel)", "ctid": "tidsend(place)", "xmin": "xidsend(writer)"}
# It is quicker to send a plain table's tableoid once.
_ONE_OID = "oidsend(min(rel)) as final_oid, oidsend(min(rel)) as pending_oid"

_FIELDS = np.dtype([("oid", ">u4"), ("ctid", CTID), ("xmin", ">u4")])
_WHOLE = np.dtype("S14")
_OID_AND_CTID = np.dtype("S10")

Ctid = tuple[int, str]
"""A row's tableoid and ctid, which together tell it from every other row in a snapshot."""


@dataclass(frozen=True)
class Versions:
    """Which row versions some records are made of. Counts have one item for each table."""

    final: str
    """Equal for two readings only if their final records have the same content."""
    pending: str
    final_counts: tuple[int, ...]
    pending_counts: tuple[int, ...]
    final_by_partition: dict[int, int]
    """The count of final rows in each table or partition that has any, by its oid."""

    @property
    def records(self) -> int:
        return self.final_counts[0] + self.pending_counts[0]


def aggregates(table: Table) -> Composable:
    """Over a table's rows, with the columns that `links` gives them. `digest` reads the result."""
    lists = {f: _LIST.format(field=f, value=value) for f, value in _VALUES.items()}
    if not table.partitioned:
        lists["oid"] = _ONE_OID
    oids = "array_agg(distinct rel)" if table.partitioned else "array[min(rel)]"
    return SQL(",".join([*lists.values(), _LAYOUTS.format(oids=oids)]))


def digest(definition: str, result: PGresult, without: bytes = b"") -> Versions:
    """Of a result that has each table's `aggregates`, in order.

    `definition` is everything besides the row versions that decides what the lines say. Final rows
    that are among the `packed` ctids of `without` are left out, whichever table they are in.
    """
    final = _listed(result, "final")
    if without:
        unwanted = np.frombuffer(without, _OID_AND_CTID)
        final = [f[~np.isin(f.view(_WHOLE).astype(_OID_AND_CTID), unwanted)] for f in final]
    pending = _listed(result, "pending")
    layouts = [json.loads(each or b"{}") for each in named(result, "layouts")]
    return Versions(
        _digest(definition, final, layouts),
        _digest(definition, pending, layouts),
        tuple(map(len, final)),
        tuple(map(len, pending)),
        final_by_partition={oid: n for rows in final for oid, n in _by_partition(rows).items()},
    )


def final_ctids(result: PGresult) -> list[Ctid]:
    """Of the first table's final rows, in the order in which the aggregates met them."""
    rows = _listed(result, "final")[0]
    return list(zip(rows["oid"].tolist(), as_text(rows["ctid"]), strict=True))


def packed(ctids: Iterable[Ctid]) -> bytes:
    fields = ((oid, *map(int, place.strip("()").split(","))) for oid, place in ctids)
    return b"".join(struct.pack(">IIH", *each) for each in fields)


def _listed(result: PGresult, state: str) -> list[NDArray[np.void]]:
    tables = []
    columns = (named(result, f"{state}_{field}") for field in _VALUES)
    for lists in zip(*columns, strict=True):
        oids, ctids, xmins = map(unhex, lists, (_FIELDS[field] for field in _VALUES), strict=True)
        rows = np.empty(len(ctids), _FIELDS)
        rows["oid"], rows["ctid"], rows["xmin"] = oids, ctids, xmins
        tables.append(rows)
    return tables


def _by_partition(rows: NDArray[np.void]) -> dict[int, int]:
    oids, counts = np.unique(rows["oid"], return_counts=True)
    return dict(zip(oids.tolist(), counts.tolist(), strict=True))


def _digest(
    definition: str, tables: Sequence[NDArray[np.void]], layouts: Sequence[Mapping[str, str]]
) -> str:
    parts: list[object] = [definition]
    for rows, layout in zip(tables, layouts, strict=True):
        # A log's rows mostly come in ctid order, which the stable sort takes in one pass.
        parts.append(sha256(np.sort(rows.view(_WHOLE), kind="stable").tobytes()))
        parts.append([layout.get(str(oid)) for oid in _by_partition(rows)])
    return sha256(json.dumps(parts).encode())
