"""The text of a starter retention.yaml. No YAML library writes comments, and it is full of them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from retention_assets.admin.suggest.rules import RuleCandidate
from retention_assets.admin.suggest.tables import Tree, unique_key
from retention_assets.admin.suggest.time import TimeCandidate
from retention_assets.config.file import LOOKALIKES
from retention_assets.postgres.time_column import EPOCH_KINDS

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

purge:
  enabled: false  # a run only says what it would delete
  # keep_days: 30  # whole days kept online before today; required once enabled

sources:
"""

_PLAIN = re.compile(r"(?i)(?!(null|true|false|yes|no|on|off)$)[a-z_]([\w./@'(), -]|:(?=\S))*(?<! )")


@dataclass(frozen=True)
class Draft:
    tree: Tree
    times: list[TimeCandidate]
    first_day: date | None
    rules: list[RuleCandidate]


def scalar(text: str) -> str:
    """YAML for any text, on one line, so that it is also safe in a comment."""
    if _PLAIN.fullmatch(text):
        return text
    return f'"{"".join(map(_escaped, text))}"'


def _escaped(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    hidden = not character.isprintable() or LOOKALIKES.match(character)
    return f"\\U{ord(character):08x}" if hidden else character


def starter_text(url: str, zone: str, yesterday: date, drafts: list[Draft]) -> str:
    start = min([yesterday, *(draft.first_day for draft in drafts if draft.first_day)])
    lines, names = [], set[str]()
    for draft in drafts:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", draft.tree.relation.name).strip("_")[:60]
        lines.append(f"{scalar(_unused(stem or 'source', names))}:")
        lines += _indented(_source(draft, start, yesterday))
    head = _HEAD.format(zone=scalar(zone), start=start, url=url)
    return head + "".join(f"{line}\n" for line in _indented(lines))


def _unused(stem: str, taken: set[str]) -> str:
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name)
    return name


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _source(draft: Draft, start: date, yesterday: date) -> Iterator[str]:
    yield f"table: {scalar(draft.tree.table)}"
    yield from _time(draft.times)
    if draft.first_day is None:
        yield f"# start_date: {start}  # set this to the day of the oldest row; earlier rows stay"
    elif (own := min(draft.first_day, yesterday)) > start:
        yield f"start_date: {own}"
    yield from _key(draft.tree)
    yield from _rules(draft.rules)
    yield from _children(draft.tree)


def _time(times: list[TimeCandidate]) -> Iterator[str]:
    if not times:
        yield "time_column:  # FILL IN: a timestamp, date or epoch that says when a row was written"
        return
    chosen, *others = times
    yield f"time_column: {scalar(chosen.name)}"
    if chosen.kind == "timestamp":
        yield "time_zone:  # FILL IN: the zone that this column is written in, such as UTC"
    if chosen.kind in EPOCH_KINDS:
        yield "time_unit:  # FILL IN: s, ms, us or ns since 1970"
    for other in others:
        needs = "  # with time_zone" * (other.kind == "timestamp")
        needs += "  # with time_unit" * (other.kind in EPOCH_KINDS)
        yield f"# time_column: {scalar(other.name)}{needs}"


def _key(tree: Tree) -> Iterator[str]:
    if key := tree.relation.primary_key or unique_key(tree.relation):
        yield "key:"
        yield from (f"  - {scalar(name)}" for name in key)
    else:
        yield "key:  # FILL IN: NOT NULL columns with a unique index; the table has none yet"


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
    line = f"final_when: {scalar(' and '.join(part.rule for part in parts))}"
    left_out = ", ".join(scalar(value) for part in parts for value in part.left_out)
    return f"{line}  # not {left_out}" if left_out else line


def _children(tree: Tree) -> Iterator[str]:
    for key, table in tree.others:
        yield f"# {scalar(table)} refers to this table through {scalar(key)}, but not as a child."
    if tree.children:
        yield "children:  # archived and purged with their parent; remove any that must stay"
    names = {column.name for column in tree.relation.columns}
    for child in tree.children:
        yield f"  {scalar(_unused(child.relation.name.replace('.', '_'), names))}:"
        yield f"    table: {scalar(child.table)}"
        yield "    join:  # child column: parent column"
        yield from (f"      {scalar(own)}: {scalar(theirs)}" for own, theirs in child.join.items())
        yield from _indented(_indented(_children(child)))
