"""Works out what a day's format 1 revisions would have recorded in format 2.

Format 1 says only whether any row was purged under a revision, and nothing of live restores.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from retention_assets.errors import Damage
from retention_assets.format.comparison import Excerpt, compare
from retention_assets.format.history import Past, Succession, pasts_of, succeed
from retention_assets.format.keys import RevisionKey
from retention_assets.format.lines import NO_LINES, LineSet
from retention_assets.format.manifest import Earlier, Revision

log = logging.getLogger(__name__)

_PASSING_OVER = "Passing over a superseded revision, under which no row was purged. %s"


def successions(
    newest: Revision,
    older: Sequence[str],
    load: Callable[[str, str | None], Revision],
    excerpt: Callable[[Revision], Excerpt],
) -> dict[str, Succession]:
    """By the name of each revision. `older` has the names that the store lists before `newest`.

    It passes over a damaged revision under which nothing was purged, and raises for any other.
    """
    chain, purged = _load_chain(newest, older, load)
    while True:
        try:
            return _compare_in_turn(chain, purged, excerpt)
        except Damage as damage:
            sound = [each for each in chain if each.key.name not in damage.key]
            if sound == chain or any(name in damage.key for name in (*purged, newest.key.name)):
                raise
            log.warning(_PASSING_OVER, damage.problem)
            chain = sound


def _load_chain(
    newest: Revision, older: Sequence[str], load: Callable[[str, str | None], Revision]
) -> tuple[list[Revision], set[str]]:
    """The revisions oldest first, and the names of those under which rows may have been purged."""
    chain, waiting, purged = [newest], set(older), set[str]()
    digests: dict[str, str | None] = {}
    link_is_lost = False
    while True:
        manifest = chain[-1].manifest
        previous = RevisionKey.parse(manifest.previous_manifest_key)
        if previous and previous.name not in digests:
            digests[previous.name] = manifest.previous_manifest_sha256
            waiting.add(previous.name)
            if manifest.previous_purged:
                purged.add(previous.name)
        if not waiting:
            return chain[::-1], purged
        waiting.remove(name := max(waiting))
        # A worker that froze can leave a revision that no other names. It was never purged. But a
        # manifest that is lost may have named it.
        if link_is_lost and name not in digests:
            purged.add(name)
        try:
            chain.append(load(name, digests.setdefault(name, None)))
        except Damage as damage:
            if name in purged:
                raise
            log.warning(_PASSING_OVER, damage.problem)
            link_is_lost = True


def _compare_in_turn(
    chain: Sequence[Revision], purged: set[str], excerpt: Callable[[Revision], Excerpt]
) -> dict[str, Succession]:
    excerpts = {each.key.name: excerpt(each) for each in chain}
    found = {chain[0].key.name: Succession((), ())}
    for old, new in pairwise(chain):
        lines = old.manifest.final_lines if old.key.name in purged else NO_LINES
        own = Earlier(name=old.key.name, manifest_sha256=old.manifest_sha256, purged=lines)
        pasts = pasts_of([*found[old.key.name].earlier, own], lambda each: excerpts[each.name])
        pasts[-1] = replace(pasts[-1], online=old.manifest.lines - lines)
        after = excerpts[new.key.name]
        found[new.key.name] = succeed(find_blocks_online(pasts, after), after)
    return found


def find_blocks_online(pasts: Sequence[Past], new: Excerpt) -> list[Past]:
    """Corrects `purged` where nothing recorded which lines were purged, or put back.

    Format 1 purged and restored whole blocks. So if one line of a block is in the new revision, the
    block was online, and its lines give way to the new lines of their keys.
    """
    for past in pasts:
        if past.online and new.lines:
            new = new.only(compare(past.excerpt().only(past.online), new).added)
    corrected = []
    for past in reversed(pasts):
        back = NO_LINES
        if past.purged and new.lines:
            old = past.excerpt().only(past.purged)
            twins = compare(old, new, by_key=False).same
            blocks = LineSet(extent.final for extent in old.extents if twins.within(extent.final))
            found = compare(old.only(blocks), new)
            back, new = found.same | found.edited, new.only(found.added)
        corrected.append(replace(past, online=past.online | back, purged=past.purged - back))
    return corrected[::-1]
