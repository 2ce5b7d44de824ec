"""Creates and migrates the ledger and the SQL guard."""

from importlib.resources import files

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import ConfigError
from retention_assets.postgres.catalog.relations import schema_exists
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

LEDGER_VERSION = 1
TABLES = tuple(
    f"tb_log_archive_{name}" for name in ("version", "source", "run", "checkpoint", "event", "hold")
)


def install(transaction: Transaction, schema: str) -> None:
    transaction.raw(SQL("select pg_advisory_xact_lock(hashtextextended('retention setup', 0))"))
    transaction.raw(installing(transaction, schema))


def installing(transaction: Transaction, schema: str) -> Composable:
    _refuse_newer(_version(transaction, schema))
    script = files(__package__).joinpath("schema.sql").read_text(encoding="utf-8").rstrip(";\n")
    # Even with IF NOT EXISTS, creating a schema takes a privilege that few roles have.
    if not schema_exists(transaction, schema):
        script = "create schema if not exists {ledger};\n" + script
    return compose(script, ledger=Identifier(schema))


def is_installed(transaction: Transaction, schema: str) -> bool:
    version = _version(transaction, schema)
    _refuse_newer(version)
    return version == LEDGER_VERSION


def require_installed(transaction: Transaction, schema: str) -> None:
    if not is_installed(transaction, schema):
        raise ConfigError(
            f"The ledger in schema {schema} is missing or out of date. Run `retention setup`."
        )


def _version(transaction: Transaction, schema: str) -> int:
    present = transaction.value(
        compose(
            "select count(*) from pg_tables where schemaname = {schema} and tablename = any({all})",
            schema=schema,
            all=list(TABLES),
        )
    )
    if present < len(TABLES):
        return 0
    newest = "select coalesce(max(version), 0) from {ledger}.tb_log_archive_version"
    return int(transaction.value(compose(newest, ledger=Identifier(schema))))


def _refuse_newer(version: int) -> None:
    if version > LEDGER_VERSION:
        raise ConfigError(
            f"The ledger has version {version}, and this release knows {LEDGER_VERSION}. "
            "Upgrade retention-assets."
        )
