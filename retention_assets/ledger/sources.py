"""What a source's name stands for. Once it has a revision, that may not change unnoticed."""

from dataclasses import dataclass
from datetime import datetime

from retention_assets.errors import ConfigError
from retention_assets.ledger.days import Ledger
from retention_assets.postgres.inspection import Inspection

_RECORDED = """
select timezone, table_name, key_columns, database_id
from {ledger}.tb_log_archive_source where {mine}"""

_REGISTER = """
insert into {ledger}.tb_log_archive_source
    (source, instance_id, timezone, table_name, key_columns, database_id)
values ({source}, {instance}, {zone}, {table}, {key}, {database})
on conflict (source, instance_id) do update
set timezone = {zone}, table_name = {table}, key_columns = {key}, database_id = {database}"""

_MOVE = """
update {ledger}.tb_log_archive_source
set database_id = {database}, table_name = {table}, moved_at = now() where {mine}"""


@dataclass(frozen=True)
class Identity:
    timezone: str
    table: str
    key: tuple[str, ...]
    database: str

    @classmethod
    def of(cls, inspection: Inspection) -> Identity:
        source = inspection.source
        return cls(source.timezone, source.root.label, source.root.schema.key, inspection.database)

    def require_same(self, archived: Identity, source: str) -> None:
        """Otherwise the rows of two tables, or two kinds of day, would mix in one archive."""
        if archived.database != self.database:
            raise ConfigError(
                f"{source} was archived from the database {archived.database}, and this is "
                f"{self.database}. If it is a copy or another database, give it its own "
                "instance_id. If it replaces that one, run `retention setup --moved`."
            )
        if archived.timezone != self.timezone:
            raise ConfigError(
                f"{source} was archived with the timezone {archived.timezone}, and now has "
                f"{self.timezone}. Change it back, or start a separate archive under a new source "
                "name or instance_id."
            )
        if archived.table != self.table:
            raise ConfigError(
                f"{source} was archived with the table {archived.table}, and now has {self.table}. "
                "If it is the same table under a new name, run `retention setup --moved`. If it "
                "is another table, give it a source of its own."
            )


def is_registered(ledger: Ledger, identity: Identity) -> bool:
    """Raises if the ledger has revisions of something else under this name."""
    for row in ledger.read(_RECORDED):
        recorded = Identity(row.timezone, row.table_name, tuple(row.key_columns), row.database_id)
        if recorded == identity:
            return True
        if ledger.has_revisions():
            identity.require_same(recorded, ledger.source)
    return False


def register(ledger: Ledger, identity: Identity) -> None:
    if not is_registered(ledger, identity):
        parts = {"zone": identity.timezone, "table": identity.table, "key": list(identity.key)}
        ledger.write(ledger.sql(_REGISTER, database=identity.database, **parts))


def record_move(ledger: Ledger, identity: Identity) -> None:
    """An operator says that this database and table replace those that were archived."""
    ledger.write(ledger.sql(_MOVE, database=identity.database, table=identity.table))


def moved_after(ledger: Ledger, instant: datetime) -> bool:
    query = "select moved_at from {ledger}.tb_log_archive_source where {mine} and moved_at > {then}"
    return bool(ledger.read(query, then=instant))
