"""Creates and migrates the ledger. Migration N, in migrations/, takes it to version N."""

from importlib.resources import files

from psycopg.sql import SQL, Composable, Identifier

from retention_assets.errors import ConfigError
from retention_assets.postgres.catalog.relations import schema_exists
from retention_assets.postgres.compose import compose
from retention_assets.postgres.database import Transaction

_TABLES_ADDED = {
    1: ("version", "source", "run", "checkpoint", "event", "hold"),
    2: ("restore", "marker"),
}
LEDGER_VERSION = max(_TABLES_ADDED)
TABLES = {f"tb_log_archive_{name}": v for v, names in _TABLES_ADDED.items() for name in names}
"""Each with the version that added it."""

_PRESENT = """
select c.relname as name, row_security_active(c.oid) as filtered
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where n.nspname = {schema} and c.relname = any({names}::name[]) order by 1"""


def install(transaction: Transaction, schema: str) -> None:
    transaction.raw(SQL("select pg_advisory_xact_lock(hashtextextended('retention setup', 0))"))
    for script in pending_migrations(transaction, schema):
        transaction.raw(script)


def pending_migrations(transaction: Transaction, schema: str) -> list[Composable]:
    """The scripts that bring the ledger up to date, in order."""
    migrations = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda f: f.name)
    scripts = [
        file.read_text(encoding="utf-8").rstrip(";\n")
        for file in migrations[_version(transaction, schema) :]
    ]
    # Even with IF NOT EXISTS, creating a schema takes a privilege that few roles have.
    if not schema_exists(transaction, schema):
        scripts.insert(0, "create schema if not exists {ledger}")
    return [compose(script, ledger=Identifier(schema)) for script in scripts]


def require_installed(transaction: Transaction, schema: str) -> None:
    version = _version(transaction, schema)
    if not version:
        raise ConfigError(f"The ledger in schema {schema} is missing. Run `retention setup`.")
    if version < LEDGER_VERSION:
        raise ConfigError(
            f"The ledger in schema {schema} has version {version}, and this release needs "
            f"{LEDGER_VERSION}. Run `retention setup`, as the ledger's owner, to migrate it."
        )


def _version(transaction: Transaction, schema: str) -> int:
    """A version whose tables are not all there does not count, so `setup` creates them again."""
    tables = transaction.rows(compose(_PRESENT, schema=schema, names=list(TABLES)))
    _refuse_row_security(schema, [table.name for table in tables if table.filtered])
    missing = TABLES.keys() - {table.name for table in tables}
    whole = min((TABLES[name] - 1 for name in missing), default=LEDGER_VERSION)
    if not whole:
        return 0
    newest = "select coalesce(max(version), 0) from {ledger}.tb_log_archive_version"
    version = int(transaction.value(compose(newest, ledger=Identifier(schema))))
    if version > LEDGER_VERSION:
        raise ConfigError(
            f"The ledger has version {version}, and this release knows {LEDGER_VERSION}. "
            "Upgrade retention-assets."
        )
    return min(version, whole)


def _refuse_row_security(schema: str, tables: list[str]) -> None:
    """A policy could hide a hold from us. Some hosts enable row security on every new table."""
    if tables:
        cure = " ".join(
            f"ALTER TABLE {Identifier(schema, table).as_string()} DISABLE ROW LEVEL SECURITY;"
            for table in tables
        )
        raise ConfigError(
            "Row-level security is enabled on the ledger, perhaps by an event trigger, and hides "
            "its rows from this role. Give the archiver and the purger BYPASSRLS or, if no other "
            f"role has privileges on these tables, have their owner run: {cure}"
        )
