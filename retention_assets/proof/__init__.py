"""Why no row is deleted unless the store has it. This folder holds the whole argument.

A purge commits only if each step of this chain holds. docs/architecture.md defines the terms.

1. The store has the lines. `gate.gate` reads the whole object back, and checks it against the
   manifest, which has the SHA-256 that the ledger recorded.
2. The lines are these rows. `blocks.prove_block` shows that certain row versions give exactly a
   block's stored lines. It renders them and compares SHA-256, or finds the very versions that were
   rendered when the block was written. The result is a `Versions` digest. Where a block differs,
   or goes in parts (`records.py`), its rows are matched with the stored lines one by one.
3. These rows, and no others, are removed. In `delete.py`, the DELETE returns the same digest of
   what it removed, and the deletes of the whole transaction are counted. In `truncate.py`, the
   digest is taken with writers locked out, and the rows on the partition's pages are counted. If
   either differs, the transaction rolls back.

Only the gate makes a `Verified`, step 3 takes nothing that was not made from one, and only purge/
may import step 3. A `Verified` lasts as long as the day's lease, which each transaction checks.

Which rows are tried is no part of the proof. A row that `finder.py` or a plan in purge/ misses is
not among the proven versions, so it stays. With `database.read_url`, step 2 reads a standby, and
`standby.py` shows that it had replayed the primary's WAL and no other.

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
- SHARE ROW EXCLUSIVE is granted only when no writer of the table is running, and admits no new one.
- pg_stat_get_xact_tuples_deleted counts every row that the transaction has deleted, also through
  cascades and triggers.
- An advisory lock ends with its session, and exists on one server only. That is the lease.
"""
