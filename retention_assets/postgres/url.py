"""From a database URL to libpq's connection string. No error quotes a password."""

import re
from contextlib import suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from retention_assets.errors import ConfigError

_DEFAULTS = {
    "connect_timeout": "10",
    "application_name": "retention-assets",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
# These tune another client's pool or statement cache (Prisma, Supabase, JDBC, asyncpg, pgx).
_FOR_OTHER_CLIENTS = re.compile(
    r"(pgbouncer|connection_limit|pool|pool_\w+|socket_timeout|supa|prepareThreshold"
    r"|(prepared_)?statement_cache_size|max_\w+_lifetime)=.*|(schema|currentSchema)=public"
)


def conninfo(url: str, setting: str) -> str:
    """Refuses a URL that libpq would misread, since its errors would quote the password."""
    url = re.sub(r"^(?:jdbc:)?(postgres(?:ql)?)(?:\+\w+)?://", r"\1://", url.strip())
    # As in libpq, a ? before the first @ is part of the password.
    parts = re.fullmatch(r"(postgres(?:ql)?://(?:[^@/]*@)?+[^?]*)\?(.*)", url)
    if parts and _parse(parts[1]) is not None:
        kept = [pair for pair in parts[2].split("&") if not _FOR_OTHER_CLIENTS.fullmatch(pair)]
        url = f"{parts[1]}?{'&'.join(kept)}"
        if "@" not in parts[2]:
            _refuse_unknown(kept, setting)
    if (given := _parse(url)) is None:
        raise ConfigError(
            f"{setting} is not a PostgreSQL URL. Write postgresql://user:password@host/name, "
            "and percent-encode any of @ / ? % in the password: write % as %25."
        )
    return make_conninfo("", **{**_DEFAULTS, **given})


def _parse(url: str) -> dict[str, str] | None:
    # UnicodeError: a % in the password, as in %de, can decode to bytes that are not UTF-8.
    with suppress(psycopg.Error, UnicodeError):
        given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        host_and_name = given.get("host", "") + given.get("dbname", "")
        if "@" not in host_and_name and re.fullmatch(r"[\d,]*", given.get("port", "")):
            return given
    return None


def _refuse_unknown(parameters: list[str], setting: str) -> None:
    for parameter in parameters:
        name = parameter.partition("=")[0]
        if name.endswith("password"):
            return  # what follows may be the rest of a password that holds an &
        if name in ("schema", "currentSchema", "search_path"):
            raise ConfigError(
                f"{setting} has the parameter `{name}`, which PostgreSQL's client does not know. "
                "Remove it, and name each table with its schema, as in `table: app.log`."
            )
        if re.fullmatch(r"\w+", name) and _parse(f"postgresql://?{parameter}") is None:
            raise ConfigError(
                f"{setting} has the parameter `{name}`, which PostgreSQL's client does not accept. "
                "Remove it, or use libpq's name for it, such as sslmode or sslrootcert."
            )
