"""Whether a day's stored revisions, and the chain that links them, are whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

from retention_assets.config import Limits
from retention_assets.errors import Damage, Mismatch, StoreError, Unavailable
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Revision
from retention_assets.ledger.days import Entry
from retention_assets.retries import retrying
from retention_assets.store.archive import SourceArchive

UNREADABLE = "access to the revision"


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


def check_day(
    archive: SourceArchive,
    limits: Limits,
    day: date,
    keys: list[RevisionKey],
    entry: Entry | None,
) -> DayVerified:
    """Reads every manifest and object of the day in full."""
    source = archive.source
    loaded: dict[str, Revision] = {}
    damage: dict[str, Mismatch] = {}
    for key in keys:
        try:
            retrying(limits, source)(partial(_read, archive, key, loaded))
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


def _read(archive: SourceArchive, key: RevisionKey, loaded: dict[str, Revision]) -> None:
    """A manifest stays in `loaded` even if its object is damaged, because its link still counts."""
    loaded[key.name] = archive.load(key)
    # The object's own digests cover every byte, so the blocks' would only double the hashing.
    archive.verify(loaded[key.name], block_digests=False)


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
