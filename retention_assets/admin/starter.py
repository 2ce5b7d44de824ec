"""`retention init`: drafts sources from the catalog, and writes them to a new file."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from retention_assets.admin.starter_text import Draft, scalar, starter_text
from retention_assets.admin.suggest.rules import rule_candidates
from retention_assets.admin.suggest.tables import Likely, Tree, likely_sources, trees
from retention_assets.admin.suggest.time import first_day, time_candidates
from retention_assets.config import Limits
from retention_assets.config.values import Secret
from retention_assets.days import last_complete_day
from retention_assets.errors import ConfigError
from retention_assets.postgres.catalog.relations import find_table, read_relation
from retention_assets.postgres.database import Database, Transaction

VARIABLE = "DATABASE_URL"

_NO_PASSWORD = re.compile(
    r"postgres(ql)?(\+\w+)?://([\w.-]+@)?[\w.-]*(:\d+)?/[\w.-]+"
    r"([?&](host|port|user|sslmode)=[\w./-]+)*"
)


def list_likely(url: str | None) -> list[Likely]:
    with _reading(url) as transaction:
        return likely_sources(transaction)


def write_starter(file: Path, url: str | None, tables: list[str], zone: str) -> list[str]:
    """Returns what the user has still to fill in or check."""
    with _reading(url) as transaction:
        oids = dict.fromkeys(find_table(transaction, table) for table in tables)
        roots = [read_relation(transaction, oid) for oid in oids]
        drafts = [_draft(transaction, tree, zone) for tree in trees(transaction, roots)]
    setting, to_do = _url_setting(url)
    text = starter_text(setting, zone, last_complete_day(datetime.now(UTC), zone), drafts)
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise ConfigError(f"{file} exists. Remove it, or name another with --config.") from None
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Check --config.") from None
    for number, line in enumerate(text.splitlines(), 1):
        if blank := re.match(r" +(\w+): +# FILL IN", line):
            to_do.append(f"Fill in {blank[1]} on line {number}.")
        elif re.match(r" {4}final_when:", line):
            to_do.append(f"Check final_when on line {number}: only rows that meet it are purged.")
    return to_do


@contextmanager
def _reading(url: str | None) -> Iterator[Transaction]:
    if not (url or os.environ.get(VARIABLE)):
        raise ConfigError(f"Name the database with --database-url, or export {VARIABLE}.")
    secret = Secret.of(url) if url else Secret(env=VARIABLE)
    database = Database(secret, Limits(), "--database-url" if url else VARIABLE)
    with closing(database), database.transaction("read") as transaction:
        yield transaction


def _draft(transaction: Transaction, tree: Tree, zone: str) -> Draft:
    relation = tree.relation
    times = time_candidates(transaction, relation)
    first = first_day(transaction, relation, times[0], zone) if times else None
    return Draft(tree, times, first, list(rule_candidates(transaction, relation)))


def _url_setting(url: str | None) -> tuple[str, list[str]]:
    """A URL stands in the file only if it plainly holds no password."""
    exported = os.environ.get(VARIABLE)
    if not url or url == exported:
        return f"{{env: {VARIABLE}}}", []
    if _NO_PASSWORD.fullmatch(url):
        return scalar(url), []
    # The usual variable leads elsewhere, and the file must not follow it there.
    name = f"RETENTION_{VARIABLE}" if exported else VARIABLE
    return f"{{env: {name}}}", [f"Export the URL as {name}: a password does not go in the file."]
