"""Whether a day's stored revisions, and everything that names them, agree."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from retention_assets.config import Config
from retention_assets.days import day_end
from retention_assets.errors import Damage, Mismatch, ObjectCold, StoreError, Unavailable
from retention_assets.format.keys import RevisionKey
from retention_assets.format.manifest import Revision
from retention_assets.ledger.days import Entry
from retention_assets.retries import retrying
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import StoredJournal, Stranger, read_journal


@dataclass(frozen=True)
class Defect:
    subject: str
    """What is wrong, as a sentence."""
    expected: str
    found: str
    revision: str | None = None
    """The name of the revision that is damaged or missing, where it is known."""
    superseded: bool = False
    """The day's history has no line of that revision."""
    unreadable: bool = False
    """The store refused to give the file, which may well be sound."""

    def __str__(self) -> str:
        return self.subject + " The history does not need it." * self.superseded

    @classmethod
    def of(cls, fault: Mismatch, revision: str | None = None, superseded: bool = False) -> Defect:
        return cls(fault.problem, fault.expected, fault.found, revision, superseded)


@dataclass(frozen=True)
class DayVerified:
    source: str
    day: date
    revisions: tuple[Revision, ...]
    """The sound ones, oldest first."""
    findings: tuple[Defect, ...]
    expired: bool = False
    """The store's lifecycle rule has removed some or all of the day's history."""
    cold: tuple[str, ...] = ()
    """The names of the revisions that are in cold storage, and so were not read."""


@dataclass(frozen=True)
class _Link:
    """What a later manifest, the journal or the ledger says about a revision."""

    by: str
    name: str
    sha256: str | None
    needed: bool


def check_day(
    archive: SourceArchive,
    config: Config,
    journal: StoredJournal,
    day: date,
    keys: list[RevisionKey],
    entry: Entry | None,
) -> DayVerified:
    """Reads every manifest and object of the day in full."""
    check = _Check(archive, journal, day)
    for key in keys:
        if key.name not in check.record.disowned:
            retrying(config.limits, archive.source)(check.read, key)
    links = list(check.links(entry))
    for link in links:
        check.follow(link)
    check.require_earlier_lines()
    unneeded = check.unneeded(links)
    findings = [Defect.of(m, name, name in unneeded) for name, m in sorted(check.damage.items())]
    findings += check.unreadable

    stranger = journal.unnamed(day, keys)
    if stranger and not journal.expects(stranger):
        again = read_journal(archive)  # a run may have begun since it was read
        if again.unnamed(day, keys) and not again.expects(stranger):
            findings.append(Defect.of(Stranger(stranger)))

    names = {*check.record.disowned, *(link.name for link in links), *(key.name for key in keys)}
    numbers = {archive.key_of(day, name).revision for name in names}
    old = archive.has_expired(day_end(day, config.timezone))
    if not links and not check.seen and not old:
        findings.append(Defect("The day has no archive.", "a revision", "none"))
    elif len(numbers) < max(numbers, default=0) and not (old or check.record.disowned):
        present = ", ".join(map(str, sorted(numbers)))
        said = f"Of revisions 1 to {max(numbers)}, only {present} left a trace."
        findings.append(Defect(said, f"1 to {max(numbers)}", present))
    faulty = {*check.damage, *check.expired, *check.cold, *(f.revision for f in check.unreadable)}
    return DayVerified(
        archive.source,
        day,
        tuple(revision for name, revision in check.loaded.items() if name not in faulty),
        tuple(findings),
        expired=bool(check.expired - unneeded) or (old and not names),
        cold=tuple(sorted(check.cold)),
    )


class _Check:
    """What was found of each of a day's revisions, by name."""

    def __init__(self, archive: SourceArchive, journal: StoredJournal, day: date) -> None:
        self.archive, self.day, self.record = archive, day, journal.record(day)
        self.seen: set[str] = set()
        self.loaded: dict[str, Revision] = {}
        """A manifest is here even if its object is damaged, because its links still count."""
        self.damage: dict[str, Mismatch] = {}
        self.expired: set[str] = set()
        self.cold: set[str] = set()
        self.unreadable: list[Defect] = []

    def read(self, key: RevisionKey) -> None:
        self.seen.add(key.name)
        try:
            self.loaded[key.name] = self.archive.load(key)
            self.archive.verify(self.loaded[key.name])
        except Damage as damage:
            self._damaged(key.name, damage)
        except ObjectCold:
            self.cold.add(key.name)
        except Unavailable:
            raise
        except StoreError as error:
            refusal = Defect(str(error), "a readable file", "an error", key.name, unreadable=True)
            self.unreadable.append(refusal)

    def links(self, entry: Entry | None) -> Iterator[_Link]:
        for revision in self.loaded.values():
            manifest, by = revision.manifest, f"revision {revision.key.revision}"
            if key := RevisionKey.parse(manifest.previous_manifest_key):
                yield _Link(
                    by, key.name, manifest.previous_manifest_sha256, manifest.previous_purged
                )
            for earlier in manifest.earlier:
                yield _Link(by, earlier.name, earlier.manifest_sha256, True)
        if self.record.revision:
            yield _Link("the journal", self.record.revision, self.record.manifest_sha256, True)
        for name in self.record.revisions:
            yield _Link("the journal", name, None, True)
        if entry and entry.key:
            yield _Link("the ledger", entry.key.name, entry.manifest_sha256, True)

    def follow(self, link: _Link) -> None:
        key = self.archive.key_of(self.day, link.name)
        if link.name not in self.seen:
            self._damaged(link.name, Damage.missing(key.manifest))
        elif (found := self.loaded.get(link.name)) and link.sha256 not in (
            None,
            found.manifest_sha256,
        ):
            fault = f"is not the one that {link.by} names"
            self._damaged(
                link.name, Damage(key.manifest, fault, link.sha256, found.manifest_sha256)
            )

    def require_earlier_lines(self) -> None:
        """Each list must name only lines that there are, and none twice."""
        for name, revision in self.loaded.items():
            listed = revision.manifest.earlier
            for each in listed:
                if each.name in self.loaded and each.name not in self.damage:
                    lines = self.loaded[each.name].manifest.lines
                    wrong = ((each.purged | each.vanished) - lines) | (each.purged & each.vanished)
                    repeated = sum(other.name == each.name for other in listed) > 1
                    if wrong or repeated or each.name >= name:
                        fault = f"lists lines of {each.name} twice, or lines that it cannot have"
                        self._damaged(name, Damage(revision.key.manifest, fault, lines, wrong))

    def unneeded(self, links: list[_Link]) -> set[str]:
        """Those of which the history has no line."""
        names = {*self.seen, *(link.name for link in links)}
        newest = self.loaded.get(max(names, default=""))
        if newest and newest.manifest.schema_version > 1:
            needed = {newest.key.name, *(each.name for each in newest.manifest.earlier)}
            return names - needed - {*self.record.revisions}
        return {link.name for link in links} - {link.name for link in links if link.needed}

    def _damaged(self, name: str, damage: Damage) -> None:
        if self.archive.is_expiry(self.day, damage):
            self.expired.add(name)
        else:
            self.damage.setdefault(name, damage)
