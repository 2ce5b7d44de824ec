"""Which revisions make up a range of days, and whether they and their chain are whole."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial

from retention_assets.days import days_between, require_range
from retention_assets.errors import Damage, Mismatch, Refused, StoreError, Unavailable
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Revision
from retention_assets.ledger.days import Entry
from retention_assets.parallel import in_order
from retention_assets.retries import retrying
from retention_assets.run.services import Services
from retention_assets.store.archive import SourceArchive

log = logging.getLogger(__name__)

UNREADABLE = "access to the revision"
_DAYS_AT_ONCE = 3
_FINDINGS_SHOWN = 5
_ADVICE = (
    "\nNothing was loaded. Put the files back from a copy, narrow the range, or rescue the rest "
    "with --skip-damaged (in Python, skip_damaged=True)."
)


@dataclass(frozen=True)
class Finding:
    subject: str
    expected: str
    found: str
    revision: str | None = None
    """The name of the revision that is damaged or missing, where it is known."""
    superseded: bool = False
    """A later revision says that no row was purged on the strength of this one."""

    def __str__(self) -> str:
        where = f"{self.revision}: " if self.revision else ""
        harmless = " (superseded: no row was purged under it)" if self.superseded else ""
        return f"{where}{self.subject}: expected {self.expected}, found {self.found}{harmless}"


@dataclass(frozen=True)
class DayVerified:
    source: str
    day: date
    revisions: tuple[Revision, ...]
    """The sound ones, oldest first."""
    findings: tuple[Finding, ...]
    replaced: frozenset[str]
    """The names of those that a later revision follows, with no row purged in between."""


def check_range(
    services: Services,
    source: str,
    first: date | None,
    last: date | None,
    entries: Mapping[date, Entry],
    *,
    block_digests: bool,
) -> Iterator[DayVerified]:
    """Every day that is stored, is in `entries`, or ought to be. An open end stops at the newest.

    Read `entries` first: then a run that is under way cannot make a revision look lost.
    """
    require_range(first, last)
    start = services.config.first_day(source)
    stored: dict[date, list[RevisionKey]] = {}
    for key in retrying(services.config.limits, source)(services.archive(source).revisions):
        stored.setdefault(key.day, []).append(key)
    known = {*stored, *(day for day, entry in entries.items() if entry.revision)}
    end = min(last or max(known, default=date.min), services.yesterday())
    days = (
        day
        for day in sorted({*known, *days_between(start, end)})
        if (first or day) <= day <= (last or day)
    )

    def check(day: date) -> DayVerified:
        keys, entry = stored.get(day, []), entries.get(day)
        return check_day(services, source, day, keys, entry, block_digests=block_digests)

    return in_order(check, days, _DAYS_AT_ONCE)


def check_day(
    services: Services,
    source: str,
    day: date,
    keys: list[RevisionKey],
    entry: Entry | None,
    *,
    block_digests: bool,
) -> DayVerified:
    """Reads every manifest and object of the day in full."""
    archive = services.archive(source)
    loaded: dict[str, Revision] = {}
    damage: dict[str, Mismatch] = {}
    for key in keys:
        try:
            retrying(services.config.limits, source)(
                partial(_read, archive, key, loaded, block_digests)
            )
        except Mismatch as mismatch:
            damage[key.name] = mismatch
        except StoreError as error:  # such as one object in cold storage
            if isinstance(error, Unavailable):
                raise
            damage[key.name] = Mismatch(UNREADABLE, "", "a readable object", error)

    numbers = {key.revision for key in keys}
    purged_under: dict[str, bool] = {}
    for link in _links(loaded.values(), entry):
        name = link.key.name
        numbers.add(link.key.revision)
        purged_under[name] = link.purged or purged_under.get(name, False)
        if name not in loaded:
            damage.setdefault(name, Damage.missing(link.key.manifest))
        elif (found := loaded[name].manifest_sha256) != link.sha256:
            damage[name] = Damage(
                link.key.manifest, f"is not the one that {link.by} names", link.sha256, found
            )

    replaced = frozenset(name for name, purged in purged_under.items() if not purged)
    findings = [
        Finding(m.problem, m.expected, m.found, name, name in replaced)
        for name, m in sorted(damage.items())
    ]
    if not numbers:
        findings.append(Finding("archive of the day", "a revision", "none"))
    elif len(numbers) < max(numbers):
        present = ", ".join(map(str, sorted(numbers)))
        findings.append(Finding("revisions", f"1 to {max(numbers)}", f"a trace of {present} only"))
    sound = tuple(revision for name, revision in loaded.items() if name not in damage)
    return DayVerified(source, day, sound, tuple(findings), replaced)


def _read(
    archive: SourceArchive, key: RevisionKey, loaded: dict[str, Revision], digests: bool
) -> None:
    """A manifest stays in `loaded` even if its object is damaged, because its link still counts."""
    loaded[key.name] = archive.load(key)
    archive.verify(loaded[key.name], block_digests=digests)


@dataclass(frozen=True)
class _Link:
    """What a later manifest, or the ledger, says about a revision."""

    by: str
    key: RevisionKey
    sha256: str | None
    purged: bool


def _links(revisions: Iterable[Revision], entry: Entry | None) -> Iterator[_Link]:
    for revision in revisions:
        manifest = revision.manifest
        if key := RevisionKey.parse(manifest.previous_manifest_key):
            by = f"revision {manifest.revision}"
            yield _Link(by, key, manifest.previous_manifest_sha256, manifest.previous_purged)
    if entry and (key := RevisionKey.parse(entry.manifest_key)):
        yield _Link("the ledger", key, entry.manifest_sha256, purged=True)


def require_whole(days: Iterable[DayVerified], skip_damaged: bool) -> list[str]:
    """Refuses damage that may have cost rows or, if told to skip it, warns and returns it."""
    losses = []
    for day in days:
        for finding in day.findings:
            text = f"{day.source} {day.day}: {finding}"
            if finding.superseded or skip_damaged:
                log.warning("Passing over %s", text)
            if not finding.superseded:
                losses.append(text)
    if losses and not skip_damaged:
        more = len(losses) - _FINDINGS_SHOWN
        shown = [*losses[:_FINDINGS_SHOWN], *[f"and {more} more"] * (more > 0)]
        raise Refused("\n  ".join(["The archive is not whole:", *shown]) + _ADVICE)
    return losses
