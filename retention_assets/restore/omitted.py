"""What a restore says and checks about the columns that `omit_columns` kept out of the archive."""

from collections.abc import Sequence
from datetime import date

from retention_assets.days import listed
from retention_assets.errors import Refused
from retention_assets.format.manifest import Manifest
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Database
from retention_assets.postgres.source import Source

# A domain can bring its own default, and any domain under it a NOT NULL.
_REQUIRED = """
select attname from pg_attribute a join pg_type t on t.oid = a.atttypid
where attrelid = {oid} and attname = any({names}::name[])
  and not atthasdef and attidentity = '' and t.typdefaultbin is null
  and (attnotnull or exists (
      with recursive domains as (
          select t.typbasetype, t.typnotnull
          union all select b.typbasetype, b.typnotnull
          from domains d join pg_type b on b.oid = d.typbasetype)
      select from domains where typnotnull))
order by attnum"""


def omission_notes(manifests: Sequence[Manifest], *, live: bool) -> list[str]:
    days: dict[str, list[date]] = {}
    for manifest in manifests:
        for table in manifest.tables:
            if manifest.child_counts.get(table.path, manifest.record_count):
                for name in table.omitted:
                    days.setdefault(f"{table.label}.{name}", []).append(manifest.archive_date)
    return [
        f"{column} was in omit_columns for rows of {listed([(min(omitted), max(omitted))])}, so "
        "those values are gone." + " The column takes its default." * live
        for column, omitted in days.items()
    ]


def require_defaults(database: Database, source: Source, manifests: Sequence[Manifest]) -> None:
    """Refuse a live restore that has no value for a NOT NULL column."""
    for table in source.tables:
        names = [
            name
            for manifest in manifests
            for archived in manifest.tables
            if archived.label == table.label
            and manifest.child_counts.get(archived.path, manifest.record_count)
            for name in archived.omitted
        ]
        query = compose(_REQUIRED, oid=table.oid, names=sorted(set(names)))
        if names and (required := database.read(query)):
            columns = ", ".join(f"{table.label}.{name}" for (name,) in required)
            raise Refused(
                f"The archive has no values for {columns}, because of omit_columns, and the live "
                "table has NOT NULL and no default there. Set a default, or restore with --into "
                "SCHEMA."
            )
