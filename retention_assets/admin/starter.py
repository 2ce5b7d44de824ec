"""`retention init`: drafts sources from the catalog, and writes them to a new file.

The text is built line by line, because PyYAML cannot write comments.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import available_timezones

import yaml
from psycopg.sql import SQL

from retention_assets.admin.suggest import (
    Likely,
    TimeCandidate,
    Tree,
    first_day,
    likely_sources,
    time_candidates,
    trees,
    unique_key,
)
from retention_assets.admin.suggest_rules import RuleCandidate, rule_candidates
from retention_assets.config import Limits
from retention_assets.config.file import LOOKALIKES
from retention_assets.config.values import Secret
from retention_assets.days import last_complete_day
from retention_assets.errors import ConfigError
from retention_assets.postgres.catalog.children import unused_name
from retention_assets.postgres.catalog.relations import find_table, read_relation
from retention_assets.postgres.database import Database, Transaction
from retention_assets.postgres.time_column import EPOCH_KINDS

VARIABLE = "DATABASE_URL"

_NO_PASSWORD = re.compile(
    r"postgres(ql)?(\+\w+)?://([\w.-]+@)?[\w.-]*(:\d+)?/[\w.-]+"
    r"([?&](host|port|user|sslmode)=[\w./-]+)*"
)


_HEAD = """\
# Read this through, then run `retention setup`, `retention doctor` and `retention run`.

timezone: {zone}  # where a day begins; it cannot change once a day is archived
instance_id: primary  # keeps databases apart that share a store
start_date: {start}  # the first day to archive

database:
  url: {url}
  # purge_url: {{env: PURGE_DATABASE_URL}}  # a role of its own for deleting

store:
  url: archive  # a directory beside this file; or s3://bucket/prefix
  # endpoint_url: https://s3.example.com  # for an S3-compatible server

# parquet:  # a typed copy of each day, for Spark, DuckDB and the like
#   url: lake  # or s3://bucket/lake

purge:
  enabled: false  # a run only says what it would delete
  # keep_days: 30  # whole days kept online before today; required once enabled

sources:
"""


@dataclass(frozen=True)
class Draft:
    tree: Tree
    times: list[TimeCandidate]
    first_day: date | None
    rules: list[RuleCandidate]


def list_likely(url: str | None) -> list[Likely]:
    with _reading(url) as transaction:
        return likely_sources(transaction)


def write_starter(
    file: Path, url: str | None, tables: list[str], zone: str | None
) -> tuple[str, list[str]]:
    """Returns the time zone, and what the user has still to fill in or check."""
    with _reading(url) as transaction:
        zone = zone or _database_zone(transaction)
        oids = dict.fromkeys(find_table(transaction, table) for table in tables)
        roots = [read_relation(transaction, oid) for oid in oids]
        drafts = [_draft(transaction, tree, zone) for tree in trees(transaction, roots)]
    setting, to_do = _url_setting(url)
    text = _text(setting, zone, last_complete_day(datetime.now(UTC), zone), drafts)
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
        elif re.match(r" +# omit_columns:", line):
            to_do.append(f"See omit_columns on line {number}: some columns look like secrets.")
        elif re.match(r" +# allow_set_null:", line):
            to_do.append(f"See allow_set_null on line {number}: a purge needs your consent.")
        elif re.match(r" +# No cascade leads here", line):
            to_do.append(f"Check the child on line {number - 1}: its rows would be purged too.")
    return zone, to_do


def _database_zone(transaction: Transaction) -> str:
    zone: str = transaction.value(SQL("show timezone")).removeprefix("posix/")
    # An offset such as UTC+8 means west of Greenwich to PostgreSQL, and east to most people.
    if zone not in available_timezones() - {"localtime", "Factory"}:
        raise ConfigError(
            f"The database's time zone, {zone}, is not an IANA name. "
            "Say where days begin with --timezone, such as --timezone Europe/Berlin."
        )
    return zone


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
        return _scalar(url), []
    # The usual variable leads elsewhere, and the file must not follow it there.
    name = f"RETENTION_{VARIABLE}" if exported else VARIABLE
    return f"{{env: {name}}}", [f"Export the URL as {name}: a password does not go in the file."]


def _scalar(text: str) -> str:
    """YAML for any text, on one line, so that it is also safe in a comment."""
    visible = text.isprintable() and not LOOKALIKES.search(text)
    if visible and yaml.safe_dump(text, allow_unicode=True, width=math.inf) == f"{text}\n...\n":
        return text
    # Single quotes would double each quote of an SQL rule, and break a line at a newline.
    return yaml.safe_dump(text, default_style='"', allow_unicode=visible, width=math.inf).rstrip()


def _text(url: str, zone: str, yesterday: date, drafts: list[Draft]) -> str:
    start = min([yesterday, *(draft.first_day for draft in drafts if draft.first_day)])
    lines, names = [], set[str]()
    for draft in drafts:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", draft.tree.relation.name).strip("_")[:60]
        lines.append(f"{_scalar(unused_name(stem or 'source', names))}:")
        lines += _indented(_source(draft, start, yesterday))
    head = _HEAD.format(zone=_scalar(zone), start=start, url=url)
    return head + "".join(f"{line}\n" for line in _indented(lines))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _source(draft: Draft, start: date, yesterday: date) -> Iterator[str]:
    yield f"table: {_scalar(draft.tree.table)}"
    yield from _time(draft.times)
    if draft.first_day is None:
        yield f"# start_date: {start}  # set this to the day of the oldest row; earlier rows stay"
    elif (own := min(draft.first_day, yesterday)) > start:
        yield f"start_date: {own}"
    yield from _key(draft.tree)
    yield from _rules(draft.rules)
    if len(draft.tree.relation.partition_oids) > 1:
        yield "# truncate_partitions: true  # empties whole partitions, which gives the disk back"
    yield from _secrets(draft.tree)
    yield from _overwritten(draft.tree)
    yield from _children(draft.tree)


def _time(times: list[TimeCandidate]) -> Iterator[str]:
    if not times:
        yield "time_column:  # FILL IN: a timestamp, date or epoch that says when a row was written"
        return
    chosen, *others = times
    yield f"time_column: {_scalar(chosen.name)}"
    if chosen.kind == "timestamp":
        yield "time_zone:  # FILL IN: the zone that this column is written in, such as UTC"
    if chosen.kind in EPOCH_KINDS:
        yield "time_unit:  # FILL IN: s, ms, us or ns since 1970"
    for other in others:
        needs = "  # with time_zone" * (other.kind == "timestamp")
        needs += "  # with time_unit" * (other.kind in EPOCH_KINDS)
        yield f"# time_column: {_scalar(other.name)}{needs}"


def _key(tree: Tree) -> Iterator[str]:
    if key := tree.relation.primary_key or unique_key(tree.relation):
        yield "key:"
        yield from (f"  - {_scalar(name)}" for name in key)
    else:
        yield "# The table has no key, and needs none. Identical rows are each archived."


def _rules(candidates: list[RuleCandidate]) -> Iterator[str]:
    """Where rows may be pending, a file that nobody has read must not purge them."""
    clear = [each for each in candidates if each.evidence == "clear"]
    unclear = [each for each in candidates if each.evidence == "unclear"]
    # A pending value in another column would slip through the rule.
    if clear and not any(each.left_out for each in unclear):
        yield "# Rows that do not meet this rule stay online. Add any final value that it lacks."
        yield _rule(clear)
        candidates = [each for each in candidates if each not in clear]
    elif unclear:
        yield "final_when:  # FILL IN: a rule like those below; remove this if every row is final"
    else:
        yield "# Every row is final. If some must stay until they finish, add a final_when."
    yield from (f"# {_rule([each])}" for each in candidates)


def _rule(parts: list[RuleCandidate]) -> str:
    line = f"final_when: {_scalar(' and '.join(part.rule for part in parts))}"
    left_out = ", ".join(_scalar(value) for part in parts for value in part.left_out)
    return f"{line}  # not {left_out}" if left_out else line


def _secrets(tree: Tree) -> Iterator[str]:
    """Only a comment, because an omitted column's values are gone for good after a purge."""
    # A key or a join column cannot be omitted.
    needed = {*(tree.relation.primary_key or unique_key(tree.relation)), *tree.join}
    needed.update(name for child in tree.children for name in child.join.values())
    if names := [name for name in tree.secrets if name not in needed]:
        yield "# omit_columns:  # these look like secrets; omitted values are never archived"
        yield from (f"#   - {_scalar(name)}" for name in names)


def _overwritten(tree: Tree) -> Iterator[str]:
    """Only a comment, because no archive has the links that a purge would cut."""
    tables = [tree]
    for each in tables:  # the list grows as we go
        tables += each.children
    if keys := [(key, table) for each in tables for key, table in each.others if key.overwrites]:
        yield "# allow_set_null:  # a purge clears these links, so it needs them listed"
        yield from (f"#   - {_scalar(key.name)}  # of {_scalar(table)}" for key, table in keys)


def _children(tree: Tree) -> Iterator[str]:
    for key, table in tree.others:
        if not key.overwrites:
            through = f"{_scalar(table)} refers to it through {_scalar(key.name)}"
            yield f"# A record stays online while {through}."
    if tree.children:
        yield "children:  # archived and purged with their parent"
    names = {column.name for column in tree.relation.columns}
    for child in tree.children:
        yield f"  {_scalar(unused_name(child.relation.name.replace('.', '_'), names))}:"
        if child.key and not child.key.cascades:
            yield "    # No cascade leads here. If its rows must stay online, remove this child."
        yield f"    table: {_scalar(child.table)}"
        yield "    join:  # child column: parent column"
        yield from (
            f"      {_scalar(own)}: {_scalar(theirs)}" for own, theirs in child.join.items()
        )
        yield from _indented(_indented([*_secrets(child), *_children(child)]))
