"""What a purge is to delete, given the rows that still refer to its records.

A block goes whole unless one of its records refers to another that is due, or is referred to. The
records of the other blocks go in sets of their own, and those that are still needed stay.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from retention_assets.ledger.purges import purged_lines
from retention_assets.postgres.compose import compose
from retention_assets.postgres.partitions import lock_partitions
from retention_assets.postgres.records.referrals import Record, Referral, find_referrals
from retention_assets.postgres.records.snapshot import Snapshot
from retention_assets.proof.blocks import StoredBlock
from retention_assets.proof.gate import Verified
from retention_assets.proof.records import Matcher, ProvenRecords
from retention_assets.purge.order import referrers_first, staying

# Blocks are bounded in bytes, so this bounds a batch's WAL. Fewer cost round trips, and many more
# overflow the server's WAL buffers, which it then writes out a page at a time.
MAX_BLOCKS_A_BATCH = 4

Referred = dict[date, dict[str, int]]
"""For each day, how many records stay because of each foreign key."""


@dataclass
class Plan:
    blocks: dict[date, list[int]]
    """Those that go whole, in any order, by their positions in `Verified.blocks`."""
    sets: list[ProvenRecords] = field(default_factory=list)
    """These go in order."""
    referred: Referred = field(default_factory=dict)


def looks_for_referrals(verified: Verified) -> bool:
    return any(each.keeps and each.readable for each in verified.day.inspection.references)


def plan_purge(days: Sequence[Verified]) -> Plan:
    """Of what is still to be purged. The days are of one source."""
    if not (looks_for_referrals(days[0]) and any(each.blocks for each in days)):
        return Plan({each.day.date: list(range(len(each.blocks))) for each in days})
    day, dates = days[0].day, [each.day.date for each in days]
    source, references = day.inspection.source, day.inspection.references
    with day.snapshot() as snapshot:
        lock_partitions(snapshot.transaction, source, dates)
        among = day.whole(snapshot).condition(day.source) if len(days) == 1 else None
        with snapshot.worker() as transaction:
            referrals = find_referrals(transaction, source, references, dates, among)
        return _plan(snapshot, days, referrals)


def _plan(snapshot: Snapshot, days: Sequence[Verified], referrals: list[Referral]) -> Plan:
    involved = {each for r in referrals for each in (r.record, r.referrer) if each}
    plan, matcher = Plan({each.day.date: [] for each in days}), Matcher(snapshot)
    due: dict[Record, None] = {}
    largest = 1
    for verified in days:
        for number, block in _unpurged(verified):
            untouched = block.unpurged == verified.blocks[number].block.unpurged
            if untouched and not (involved and involved & _records_in(snapshot, block)):
                plan.blocks[verified.day.date].append(number)
                continue
            found = matcher.match(verified, block)
            due |= dict.fromkeys(record for record in found.values() if record in involved)
            largest = max(largest, len(block.extent.final))
            if unrelated := [record for record in found.values() if record not in involved]:
                plan.sets.append(matcher.prove(unrelated))

    # A late or changed record is in no archive yet, so it stays, and keeps what it refers to.
    referred: defaultdict[date, Counter[str]] = defaultdict(Counter)
    for record, referral in staying(referrals, involved.difference(due)).items():
        if record in due:
            del due[record]
            referred[referral.day][referral.reference.label] += 1
    plan.referred = {day: dict(counts) for day, counts in referred.items()}
    size = min(days[0].day.config.limits.batch_rows, largest * MAX_BLOCKS_A_BATCH)
    plan.sets += map(matcher.prove, _packed(referrers_first(due, referrals), size))
    return plan


def _unpurged(verified: Verified) -> Iterator[tuple[int, StoredBlock]]:
    """The blocks as they are now, since an earlier plan may have been carried out in part."""
    purged = purged_lines(verified.day.ledger, verified.revision)
    for number, proof in enumerate(verified.blocks):
        if left := proof.block.unpurged - purged.within(proof.block.extent.final):
            yield number, replace(proof.block, unpurged=left)


def _records_in(snapshot: Snapshot, block: StoredBlock) -> set[Record]:
    query = compose(
        "select json_agg(json_build_array(tableoid::int8, ctid)) from {table} where {condition}",
        table=snapshot.source.root.sql,
        condition=block.span.condition(snapshot.source),
    )
    with snapshot.worker() as transaction:
        return {(oid, place) for oid, place in transaction.value(query) or ()}


def _packed(groups: Iterable[list[Record]], size: int) -> Iterator[list[Record]]:
    """A cycle can only go whole, even if it is larger than `size`."""
    batch: list[Record] = []
    for group in groups:
        if batch and len(batch) + len(group) > size:
            yield batch
            batch = []
        batch += group
    if batch:
        yield batch
