"""`retention diff`."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from retention_assets.cli.options import ConfigFile, FirstDay, LastDay, OneSource, read_config
from retention_assets.errors import ConfigError, Damage
from retention_assets.words import count, printable

if TYPE_CHECKING:
    from retention_assets.history.diff import RecordChange, RowChange

_VERBS = {
    "edited": "was edited",
    "vanished": "vanished",
    "moved": "moved to another day",
    "added": "was added",
    "removed": "was removed",
}


def diff(
    invocation: typer.Context,
    source: OneSource,
    first: FirstDay,
    last: LastDay,
    values: Annotated[
        bool, typer.Option("--values", help="Also show the values, before and after.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    config: ConfigFile = None,
) -> None:
    """List the archived records that were edited or vanished. Needs only the store."""
    from retention_assets.history.diff import changes_of
    from retention_assets.history.records import open_archive, range_history, warn_of_expiry

    archive = open_archive(read_config(invocation, config), source)
    damaged, kinds = dict[date, Damage](), Counter[str]()
    stored = range_history(archive, first, last, damaged.__setitem__)
    days, expired = stored.days, set(stored.expired)
    if not days and not damaged:
        warn_of_expiry(archive, expired)
        raise ConfigError(f"The store has nothing for {source} from {first} to {last}.")

    def changes() -> Iterator[RecordChange]:
        for history in days:
            try:
                for change in changes_of(archive, history.newest):
                    kinds[change.own.kind] += 1
                    yield change
            except Damage as damage:
                if archive.is_expiry(history.day, damage):
                    expired.add(history.day)
                else:
                    damaged[history.day] = damage

    if as_json:
        print(f'{{"source": {json.dumps(source)}, "changes": [', end="")
        for n, change in enumerate(changes()):
            print("," * bool(n), _record_as_json(change, values), sep="\n", end="")
        print(f'\n], "incomplete_days": {json.dumps(sorted(map(str, damaged)))}}}')
    else:
        for change in changes():
            print(*map(printable, _record_as_text(change, values)), sep="\n")
        found = ", ".join(f"{count(n, 'record')} {kind}" for kind, n in sorted(kinds.items()))
        print(f"{source}, {count(len(days), 'day')}: {found or 'no edited or vanished record'}.")
    warn_of_expiry(archive, expired)
    print(
        "This compares stored revisions. For changes since the newest, such as those that failed a "
        f"`retention purge`, first run `retention archive --source {source} --from {first} "
        f"--to {last}`.",
        file=sys.stderr if as_json else sys.stdout,
    )
    for day, damage in sorted(damaged.items()):
        print(printable(f"error: {source} {day} is incomplete. {damage}"), file=sys.stderr)
    raise typer.Exit(int(bool(damaged)))


def _record_as_text(change: RecordChange, values: bool) -> Iterator[str]:
    revisions = f"revision {change.old.revision} to {change.new.revision}"
    own, *details = _row_as_text(change.own, f"line {change.line}", values)
    yield f"{change.old.day}  {revisions}  {own}" + " while pending" * (not change.was_final)
    yield from (f"    {line}" for line in details)
    for child in change.children:
        yield from (f"    {line}" for line in _row_as_text(child, "row", values))


def _row_as_text(change: RowChange, without_key: str, values: bool) -> Iterator[str]:
    key = ", ".join(f"{name}={text}" for name, text in change.key.items())
    columns = f": {', '.join(change.columns)}" if change.columns else ""
    yield f"{change.table} {key or without_key} {_VERBS[change.kind]}{columns}"
    if values:
        yield from (f"  {name}: {old} -> {new}" for name, (old, new) in change.columns.items())
        yield from [f"  {change.row}"] if change.row else []


def _record_as_json(change: RecordChange, values: bool) -> str:
    facts = {
        "day": str(change.old.day),
        "old_revision": change.old.revision,
        "new_revision": change.new.revision,
        "line": change.line,
        "final": change.was_final,
    }
    children = ", ".join(_object(_row_as_json(child, values)) for child in change.children)
    fields = {name: json.dumps(value) for name, value in facts.items()}
    text = _object(fields | _row_as_json(change.own, values) | {"children": f"[{children}]"})
    # A raw tab can stand only between the tokens of a json value.
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text.replace("\t", " "))


def _row_as_json(change: RowChange, values: bool) -> dict[str, str]:
    fields = {
        "table": json.dumps(change.table),
        "key": _object(change.key) if change.key else "null",
        "change": json.dumps(change.kind),
        "columns": json.dumps(list(change.columns)),
    }
    if values and change.row:
        fields["row"] = change.row
    elif values:
        for side, name in enumerate(("old", "new")):
            fields[name] = _object({column: both[side] for column, both in change.columns.items()})
    return fields


def _object(texts: dict[str, str]) -> str:
    """From JSON texts, so that no number is rounded."""
    return "{" + ", ".join(f"{json.dumps(name)}: {text}" for name, text in texts.items()) + "}"
