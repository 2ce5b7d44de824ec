"""Turns the driver's errors into ours, without the row values that PostgreSQL's may quote."""

import psycopg

from retention_assets.errors import DatabaseError, DatabaseUnavailable, RetentionError

LOCK_TIMEOUT = "55P03"
TOO_LARGE = "54000"
CONFLICTS = ("40001", "40P01")
STILL_REFERENCED = ("23503", "23001")

# Lost connection, conflict, too many connections, shutdown, idle timeout, lock timeout.
_PASSING = ("08", "40", "53300", "57P0", "25P03", "25P04", LOCK_TIMEOUT)
# These classes name only objects. Others, and any DETAIL, can quote a row.
_QUOTES_NO_ROW = (*_PASSING, "0A", "23", "25", "28", "3D", "3F", "42", "53", "54", "55", "57")

# A snapshot whose exporter has gone is refused with a state that differs between versions.
_IMPORTS_A_SNAPSHOT = ("ImportSnapshot", "SetTransactionSnapshot")

_ADVICE = {
    LOCK_TIMEOUT: "Another session holds a lock that we need. Run again when it has finished.",
    "57014": "If it timed out, raise limits.statement_timeout.",
    "42501": "`retention setup --grants` prints what each role needs to archive and purge. "
    "For `setup` and `restore`, give database.url the tables' owner instead.",
    "22021": "The database holds text that is not valid in its encoding. Correct those rows.",
    "25006": "Connect to the primary, not to a standby.",
}


def translate(error: psycopg.Error, setting: str) -> RetentionError:
    state = error.sqlstate
    if state is None:
        cause = " ".join(str(error).split("\n")[0].split())
        if not isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            return DatabaseError(f"The database driver failed: {cause}")
        return DatabaseUnavailable(
            f"Cannot reach the database: {cause}. Check that it is up, and check {setting}."
        )
    if error.diag.source_function in _IMPORTS_A_SNAPSHOT:
        return DatabaseUnavailable("The connection that held our snapshot was lost. Run again.")
    # A function can raise any state with any text; its errors carry a context.
    plain = state.startswith(_QUOTES_NO_ROW) and error.diag.source_function != "exec_stmt_raise"
    cause = str(error.diag.message_primary) if plain else type(error).__name__
    advice = _ADVICE.get(state, "" if plain else "The server's log has the details.")
    if "row-level security" in cause:
        advice = "Hidden rows would look like an empty day. Give the role BYPASSRLS."
    if state in STILL_REFERENCED:
        advice = "Purge or detach the rows that refer to it, or configure that table as a child."
    kind = DatabaseUnavailable if state.startswith(_PASSING) else DatabaseError
    return kind(f"PostgreSQL: {cause} (SQLSTATE {state}). {advice}".strip(), state)
