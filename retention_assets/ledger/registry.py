"""What a source's name stands for. Once it has a revision, that may not change unnoticed."""

from dataclasses import dataclass
from datetime import datetime

from retention_assets.errors import ConfigError
from retention_assets.ledger.entries import Ledger
from retention_assets.postgres.source import Source

_REGISTER = """
insert into {ledger}.tb_log_archive_source
    (source, instance_id, timezone, table_name, key_columns, database_id)
values ({source}, {instance}, {zone}, {table}, {key}, {database})
on conflict (source, instance_id) do update
set timezone = {zone}, table_name = {table}, key_columns = {key}, database_id = {database}"""

_MOVE = """
update {ledger}.tb_log_archive_source set database_id = {database}, moved_at = now() where {mine}"""


@dataclass(frozen=True)
class Identity:
    timezone: str
    table: str
    key: tuple[str, ...]
    database: str

    @classmethod
    def of(cls, source: Source, database: str) -> "Identity":
        return cls(source.timezone, source.root.label, source.root.schema.key, database)

    def require_same(self, archived: "Identity", source: str) -> None:
        """Revisions combine by day and key, so another's would hide the rows that we purged."""
        if archived.database != self.database:
            raise ConfigError(
                f"{source} was archived from the database {archived.database}, and this is "
                f"{self.database}. If it is a copy or another database, give it its own "
                "instance_id. If it replaces that one, run `retention setup --moved`."
            )
        for what in ("timezone", "table", "key"):
            if (before := getattr(archived, what)) != (now := getattr(self, what)):
                raise ConfigError(
                    f"{source} was archived with the {what} {before}, and now has {now}. Change "
                    "it back, or start a separate archive under a new source name or instance_id."
                )


def is_registered(ledger: Ledger, identity: Identity) -> bool:
    """Raises if the ledger has revisions of something else under this name."""
    for row in ledger.read("select * from {ledger}.tb_log_archive_source where {mine}"):
        recorded = Identity(row.timezone, row.table_name, tuple(row.key_columns), row.database_id)
        if recorded == identity:
            return True
        if ledger.has_revisions():
            identity.require_same(recorded, ledger.source)
    return False


def register(ledger: Ledger, identity: Identity) -> None:
    parts = {"zone": identity.timezone, "table": identity.table, "key": list(identity.key)}
    ledger.write(ledger.sql(_REGISTER, database=identity.database, **parts))


def record_move(ledger: Ledger, database: str) -> None:
    ledger.write(ledger.sql(_MOVE, database=database))


def moved_after(ledger: Ledger, instant: datetime) -> bool:
    """Whether an operator has since declared this database the heir of whichever came before."""
    query = "select 1 as one from {ledger}.tb_log_archive_source where {mine} and moved_at > {then}"
    return bool(ledger.read(query, then=instant))
