"""Why no row is deleted unless the store has it. This folder holds the whole argument.

A purge commits a DELETE only if each step of this chain holds:

1. The store has the lines. `gate.gate` reads the whole object back, and checks it against the
   manifest, which has the SHA-256 that the ledger recorded.
2. The lines are these rows. For each block, `blocks.prove_block` shows that certain row versions
   give exactly the block's stored lines. It renders them and compares SHA-256, or finds the very
   versions that were rendered when the block was written. The result is a `Versions` digest.
3. These rows, and no others, are deleted. `delete.delete_blocks` has the DELETE return the same
   digest of what it removed, and counts the deletes of the whole transaction. If either differs, it
   rolls back. It then compares the block line by line, in the snapshot of a new DELETE.

Records that refer to each other cannot go block by block. For them, `records.Matcher` takes step 2
line by line, in one snapshot, and gives the digest of any set of the records that it has matched.
`delete.delete_records` takes the same step 3. Which records go, and in what order, is no part of
the proof: a wrong choice fails a foreign key or the count, and is rolled back.

Only the gate makes a `Verified`, the delete takes nothing that was not made from one, and only
purge/ may import the delete. A `Verified` lasts as long as the day's lease, which each delete
checks.

Where no index finds a block's rows, they are found by ctids that `finder.py` noted earlier. No step
relies on that list: a row that it lacks is not among the proven versions, and so it stays.

With `database.read_url`, the rendering and the gate's digests come from a standby, and step 3 stays
on the primary. `standby.py` lets a snapshot count only if its own session shows a marker that we
wrote on the primary after the last row was read. Up to that marker the standby has replayed the
primary's WAL and no other, so its versions are the primary's, and the ledger records them later.

The facts about PostgreSQL that this relies on:

- A row version never changes. An UPDATE writes a new one, with another ctid or xmin. VACUUM,
  freezing and row locks keep both.
- So (file node, ctid, xmin) names one content, as long as no transaction id is given out twice.
  That takes 2^32 transactions, or a crash, failover or recovery that loses the end of the WAL.
  Such an event ends the lease. If it loses a version that a revision saw, it also loses the
  ledger's record of that revision, which was written later. Without that record, or after 2^31
  transactions, we render again.
- DDL can change how a version reads without writing it, but only by writing catalog rows or
  replacing the file. Their xmins and the file node are in the digest.
- Under REPEATABLE READ, deleting a row that has changed since the snapshot is an error, even
  through a cascade. All parts of one statement see the same rows.
- A table lock that is taken before the snapshot keeps out DDL, so the catalog that the snapshot
  shows is the one that the statement runs under. On a partitioned table we lock only the parent.
  That keeps out every change to the columns, and DETACH. It lets in ATTACH, and DDL on a partition.
- A statement locks each partition that it reaches, until the commit, but only after the snapshot.
  So before the commit we ask a new snapshot whether each partition that we have locked is still as
  it was inspected. One that was attached, truncated or given a trigger meanwhile is not.
- pg_stat_get_xact_tuples_deleted counts every row that the transaction has deleted, also through
  cascades and triggers.
- An advisory lock ends with its session, and exists on one server only. That is the lease.
"""
