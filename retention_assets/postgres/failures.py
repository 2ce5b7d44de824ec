"""Turns the driver's errors into ours, without the row values that PostgreSQL's may quote."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.sql import Composable, Identifier

from retention_assets.errors import DatabaseError, DatabaseUnavailable, LockedOut, RetentionError

LOCK_TIMEOUT = "55P03"
TOO_LARGE = "54000"
CONFLICTS = ("40001", "40P01")
STILL_REFERENCED = ("23503", "23001")
INVALID_TEXT = ("22021", "22P05")
SNAPSHOT_NOT_HERE = "RT900"
READ_URL = "database.read_url"
_READ_ONLY = "25006"

# Lost connection, conflict, too many connections, shutdown, a conflict that met the heartbeat, idle
# timeout, lock timeout.
_PASSING = ("08", "40", "53300", "57P0", "25P02", "25P03", "25P04", LOCK_TIMEOUT)
# These classes name only objects. Others, and any DETAIL, can quote a row.
_QUOTES_NO_ROW = (*_PASSING, "0A", "23", "25", "28", "3D", "3F", "42", "53", "54", "55", "57")

# A snapshot whose exporter has gone is refused with a state that differs between versions.
_IMPORTS_A_SNAPSHOT = ("ImportSnapshot", "SetTransactionSnapshot")

_ADVICE = {
    LOCK_TIMEOUT: "Another session holds a lock that we need. Run again when it has finished.",
    "57014": "If it timed out, raise limits.statement_timeout.",
    "42501": "`retention setup --grants` prints what each role needs to archive and purge. "
    "For `setup` and `restore`, give database.url the tables' owner instead.",
    **dict.fromkeys(
        INVALID_TEXT, "Some text cannot be converted between the database's encoding and UTF-8."
    ),
}

_WHY_READ_ONLY = (
    "select pg_is_in_recovery(), current_setting('default_transaction_read_only')::bool"
)

_TRIGGERS = """
select distinct tgname::text, proname::text, relname::text
from pg_trigger join pg_proc p on p.oid = tgfoid
join pg_class c on c.oid = coalesce(pg_partition_root(tgrelid), tgrelid)
where (not tgisinternal or tgconstraint = 0) and tgenabled <> 'D' and tgtype & %s <> 0
order by 1, 3"""
ON_INSERT, ON_DELETE_OR_TRUNCATE = 4, 8 | 32
"""Bits of pg_trigger.tgtype."""

APPEND_ONLY_ADVICE = (
    "If it keeps the table append-only, exempt the purger's role from it: "
    'see "Append-only tables" in docs/tables.md.'
)


def why_read_only(connection: psycopg.Connection[Any]) -> str | None:
    """The cause and its cure, if this connection cannot write."""
    ((standby, by_default),) = connection.execute(_WHY_READ_ONLY)
    if standby:
        return "This is a standby. Connect to the primary."
    if by_default:
        return (
            "default_transaction_read_only is on. Managed services set it when the disk is nearly "
            "full: add space there. Otherwise turn it off for this server, database or role."
        )
    return None


def diagnose(
    error: psycopg.Error, connection: psycopg.Connection[Any], statements: Sequence[Composable]
) -> str | None:
    """Asks the server for a cause that the error leaves out. Rolls the transaction back."""
    state = error.sqlstate
    with suppress(psycopg.Error):
        if state == _READ_ONLY:
            connection.rollback()
            return why_read_only(connection)
        if state and error.diag.context and not state.startswith((*_PASSING, "57")):
            connection.rollback()
            text = " ".join(statement.as_string(connection) for statement in statements)
            return _blame_trigger(connection, error.diag.context, text)
    return None


def _blame_trigger(connection: psycopg.Connection[Any], context: str, text: str) -> str | None:
    """The context names the function but not its trigger. It can quote a row, so is not shown."""
    deleting = bool(re.search(r'\b(delete from|truncate( table)?)( only)? "', text))
    triggers = connection.execute(_TRIGGERS, [ON_DELETE_OR_TRUNCATE if deleting else ON_INSERT])
    suspects = [
        f"{trigger} on {table}"
        for trigger, function, table in triggers
        if re.search(rf'(?<!\w){re.escape(function)}"?\(\)', context)
        and Identifier(table).as_string() in text
    ]
    if not suspects:
        return None
    cure = APPEND_ONLY_ADVICE if deleting else "The server's log has its message."
    return f"The trigger {' or '.join(suspects)} raised it. {cure}"


def translate(error: psycopg.Error, setting: str, diagnosis: str | None = None) -> RetentionError:
    state = error.sqlstate
    if state is None:
        cause = " ".join(str(error).split("\n")[0].split())
        if not isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            return DatabaseError(f"The database driver failed: {cause}")
        advice = f"Check that it is up, and check {setting}."
        if "authentication failed" in cause:
            advice = f"Check the password in {setting}. In a URL, write % as %25."
        return DatabaseUnavailable(f"Cannot reach the database: {cause}. {advice}")
    if error.diag.source_function in _IMPORTS_A_SNAPSHOT or state == SNAPSHOT_NOT_HERE:
        lost = f"The connection to {setting} that held our snapshot was lost. Run again."
        return DatabaseUnavailable(lost, SNAPSHOT_NOT_HERE)
    # A function can raise any state with any text; its errors carry a context.
    plain = state.startswith(_QUOTES_NO_ROW) and error.diag.source_function != "exec_stmt_raise"
    cause = str(error.diag.message_primary) if plain else type(error).__name__
    advice = _ADVICE.get(state, "" if plain else "The server's log has the details.")
    if "row-level security" in cause:
        advice = "Hidden rows would look like an empty day. Give the role BYPASSRLS."
    if "unlogged relations during recovery" in cause:
        advice = f"A standby has no copy of an unlogged table. Remove {READ_URL}."
    if state in STILL_REFERENCED:
        advice = (
            "A purge leaves such records online only if the role of database.url can read the "
            "rows that refer to them. `retention doctor` says what it lacks."
        )
    kind = DatabaseUnavailable if state.startswith(_PASSING) else DatabaseError
    kind = LockedOut if state == LOCK_TIMEOUT else kind
    server = f"The standby of {READ_URL}" if setting == READ_URL else "PostgreSQL"
    return kind(f"{server}: {cause} (SQLSTATE {state}). {diagnosis or advice}".strip(), state)
