"""Why no row is deleted unless the store has it. This folder holds the argument.

docs/architecture.md defines the terms, and lists what is taken from other folders. A purge
commits only if each step of this chain holds:

1. The store has the lines. `gate.gate` reads the whole object back, and checks it against the
   manifest, which has the SHA-256 that the ledger recorded.
2. The lines are these rows. `blocks.prove_block` shows that certain row versions give exactly a
   block's stored lines. It renders them and compares SHA-256, or finds the very versions that were
   rendered when the block was written. The result is a digest (`versions.py`). Where a block
   differs, or goes in parts (`records.py`), its rows are matched with the stored lines one by one.
3. These rows, and no others, are removed. In `delete.py`, the versions that the DELETE returns must
   have that digest, and the deletes of the whole transaction are counted. If either differs,
   it rolls back. `truncate.py` shows with the same digest that a partition holds just these rows,
   and with writers locked out that no row has come or gone since.

Only the gate makes a `Verified`, though purge/ may leave out some of its blocks. Step 3 takes
nothing that was not made from one, and only purge/ may import step 3. A `Verified` lasts as long
as the day's lease, which each transaction checks.

Which rows are tried is no part of the proof. A row that `finder.py` or a plan in purge/ misses is
not among the proven versions, so it stays. With `database.read_url`, step 2 reads a standby, and
`standby.py` shows that it had replayed the primary's WAL and no other.

The facts about PostgreSQL that this relies on:

- A row version never changes. An UPDATE writes a new one, with another ctid or xmin. VACUUM,
  freezing and row locks keep both.
- So (file node, ctid, xmin) names one content, unless a transaction id is given out twice. Against
  wraparound, we render again after 2^31 transactions. A crash, failover or recovery can also reuse
  ids, by losing the end of the WAL. That ends the lease. If it loses a version that a revision saw,
  it also loses the ledger's later record of that revision, without which we render again.
- DDL can change how a version reads only by writing catalog rows or replacing the file. The digest
  has the file node, and the xmins of the rows for columns, enum labels and extensions.
  A column that reads as the name of something else (regclass, aclitem) is always rendered.
- Under REPEATABLE READ, deleting a row that has changed since the snapshot is an error, even
  through a cascade. All parts of one statement see the same rows.
- Aggregates of one query level see its rows in the same order. That pairs each ctid with its
  xmin and its line.
- A query of ONLY one plain table meets one tableoid.
- LOCK and SET take no snapshot. A lock that is taken before the snapshot keeps out ALTER TABLE,
  and TRUNCATE, which does not respect older snapshots. It does not keep out a change to a type or
  a function, but such a change alters no row version, and so nothing that the store lacks.
- Of a partitioned table we lock only the parent. A statement locks each partition that it reaches,
  but only after the snapshot. So before the commit we ask a new snapshot whether each partition
  that we have locked is as it was inspected, and not attached, truncated or given a trigger since.
- SHARE ROW EXCLUSIVE is granted only when no writer of the table is running, and admits no new one.
- pg_stat_get_xact_tuples_deleted counts every row that the transaction has deleted in this
  database, also through cascades and triggers.
- An advisory lock ends with its session, and exists on one server only. That is the lease.
"""
