"""Which of the records that are referred to must stay, and the order in which the others can go."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence

from retention_assets.postgres.records.referrals import Record, Referral


def staying(
    referrals: Sequence[Referral], must_stay: Container[Record] = ()
) -> dict[Record, Referral]:
    """Each record that a row which stays refers to, with one such referral."""
    made_by: defaultdict[Record, list[Referral]] = defaultdict(list)
    waiting = []
    for referral in referrals:
        if referral.referrer is None or referral.referrer in must_stay:
            waiting.append(referral)
        else:
            made_by[referral.referrer].append(referral)
    found: dict[Record, Referral] = {}
    for referral in waiting:  # the list grows as we go
        found.setdefault(referral.record, referral)
        waiting += made_by.pop(referral.record, ())
    return found


def referrers_first(
    records: Collection[Record], referrals: Iterable[Referral]
) -> Iterator[list[Record]]:
    """Groups that can go in this order. A group is one record, or all those of a cycle.

    These are the graph's strongly connected components, by Kosaraju's two passes.
    """
    refers_to: defaultdict[Record, list[Record]] = defaultdict(list)
    referred_by: defaultdict[Record, list[Record]] = defaultdict(list)
    for record, _, referrer, _ in referrals:
        if referrer and referrer in records and record in records:
            refers_to[referrer].append(record)
            referred_by[record].append(referrer)
    seen: set[Record] = set()
    finished = [each for record in records for each in _depth_first(record, refers_to, seen)]
    seen.clear()
    return filter(
        None, (list(_depth_first(each, referred_by, seen)) for each in reversed(finished))
    )


def _depth_first(
    start: Record, edges: dict[Record, list[Record]], seen: set[Record]
) -> Iterator[Record]:
    """Each unseen record that `start` leads to, after those that it leads to. Uses `edges` up."""
    path = [] if start in seen else [start]
    seen.add(start)
    while path:
        if not (ahead := edges.get(path[-1])):
            yield path.pop()
        elif (following := ahead.pop()) not in seen:
            seen.add(following)
            path.append(following)
