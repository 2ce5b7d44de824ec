"""What to tell an operator when the store's journal is not the ledger's."""

from contextlib import suppress
from typing import Literal

from retention_assets.errors import Damage, Refused
from retention_assets.format.journal import JournalEntry
from retention_assets.ledger.journal import JournalState
from retention_assets.store.archive import SourceArchive
from retention_assets.store.journal import list_entries, load_entry

Other = Literal["copy", "real"]
"""What the database was that wrote the entries which this ledger does not know."""

_WILL_DO = {
    "copy": "That leaves the other's revisions out of the history, since it is a copy of this "
    "one. Their files stay. If the other was the real one for a time, add `--other-was real`.",
    "real": "That keeps the other's revisions, and does not move the online boundary. Their rows "
    "that are not here stay in the history, and are reported as vanished unless they were purged. "
    "If the other was only a copy, add `--other-was copy` to leave its revisions out.",
    None: "Add `--other-was copy` to leave the other's revisions out of the history, or "
    "`--other-was real` to keep them.",
}


class NotOurArchive(Refused):
    """The store's journal does not end where the ledger's does."""

    def __init__(self, message: str, *, by_a_copy: bool = False) -> None:
        super().__init__(message)
        self.by_a_copy = by_a_copy
        """The entries that this ledger lacks were, or may have been, written by a copy."""


def what_other_was(state: JournalState, theirs: JournalEntry) -> Other | None:
    """The original is the server that wrote the last thing that both know. None if unclear."""
    here, other = state.server, theirs.server
    original = state.head.server if state.head else None
    if original is None and theirs.ledger_id == state.ledger_id:
        original = state.made_by
    if other.is_same(here) or (original is None and not state.has_revisions):
        return "real"
    if original and other.is_same(original):
        return "real"
    if original and here.is_same(original):
        return "copy"
    # The original has restarted, or is gone. A wrong "real" would keep a copy's rows for good.
    return "real" if original and original.address == other.address != here.address else None


def their_newest(archive: SourceArchive, state: JournalState) -> JournalEntry | None:
    """The store's newest entry, if it is level with the ledger's head or later, and is not it."""
    ours = state.key.number if state.key else 0
    for key in reversed(list_entries(archive)):
        if key != state.key and key.number >= ours:
            with suppress(Damage):
                return load_entry(archive, key)
    return None


def refusal(archive: SourceArchive, state: JournalState) -> NotOurArchive:
    theirs = their_newest(archive, state)
    if theirs is None:
        return wrong_store(archive, state)
    known = f"ends at entry {state.key.number}" if state.key else "knows no entry"
    other = what_other_was(state, theirs)
    return NotOurArchive(
        f"Another database has written to the archive of {archive.source}, or this one was "
        f"recovered from a backup. Entry {theirs.number} of the journal in {archive.store.url} was "
        f"written at {theirs.written_at:%F %T %z} by {theirs.server}. This is {state.server}, and "
        f"its ledger {known}. The real one is the one that your application writes to: compare "
        f"the newest rows of {state.table} in both. If this is a copy, give it its own instance_id "
        "or store.url. If it is the real one, stop the other's runs, and run `retention setup "
        f"--moved` here. {_WILL_DO[other]}",
        by_a_copy=other != "real",
    )


def wrong_store(archive: SourceArchive, state: JournalState) -> NotOurArchive:
    lacks = f"entry {state.key.number} of the journal" if state.key else "all of their files"
    return NotOurArchive(
        f"{archive.store.url} is not the store that holds the archived and purged days of "
        f"{archive.source}: it lacks {lacks}. Correct store.url, mount the directory, or copy all "
        f"of {archive.prefix} here. If those files are lost for good, run `retention setup "
        "--moved`. That goes on in this store, and reports the days that are missing as lost."
    )
