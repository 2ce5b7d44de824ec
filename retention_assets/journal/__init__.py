"""Keeps a database and its archive in step. format/journal.py describes what is stored.

Before a run writes a manifest or deletes a row, it adds an entry to the store's journal, after the
entry that its ledger has as the head. Only one database can do that. For any other, the store's
head is not the ledger's, and it is refused until an operator says which is real.

- writer.py adds entries.
- ownership.py compares the two heads, and carries out `retention setup --moved`.
- refill.py enters in the ledger what only the store knows.
- inventory.py notices stored files that are gone.
"""
