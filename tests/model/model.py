"""What the history should be, worked out from the tables alone, with no ledger and no store."""

from collections import Counter, defaultdict
from typing import NamedTuple

from retention_assets.days import day_of
from tests.support.site import ZONE


class Record(NamedTuple):
    key: object
    """In a table with no key, the time."""
    at: object
    state: str
    note: str
    children: tuple

    @property
    def day(self):
        return day_of(self.at, ZONE)


def of_day(records, day):
    return Counter({record: n for record, n in records.items() if record.day == day})


class Model:
    """Each of its collections is a Counter of records, over all days."""

    def __init__(self, keyed):
        self.keyed = keyed
        self.purged = Counter()
        self.expected = Counter()
        """Archived or restored, and not purged since."""
        self.vanished = Counter()
        self.in_earlier_days = defaultdict(set)
        """For each day, the keys archived in days before it since we last saw its own rows."""

    @property
    def history(self):
        return self.purged + self.expected + self.vanished

    def vanished_by_now(self, day, online, hint):
        """The day's vanished records, if it were archived now.

        Of several records with one key, nobody can tell which was edited. `hint` breaks that tie.
        """
        expected, here, vanished = (of_day(c, day) for c in (self.expected, online, self.vanished))
        missing, new = expected - here, here - expected
        vanished, new = vanished - new, new - vanished
        successors = Counter(record.key for record in new.elements())
        elsewhere = {record.key for record in online if record.day != day}
        moved = elsewhere | self.in_earlier_days[day] if self.keyed else set()
        likely = missing & (hint - vanished)
        for record in [*(missing - likely).elements(), *likely.elements()]:
            if successors[record.key]:
                successors[record.key] -= 1
            elif record.key not in moved:
                vanished[record] += 1
        return vanished

    def archive(self, day, online, hint):
        vanished = self.vanished_by_now(day, online, hint)
        self.vanished += vanished - of_day(self.vanished, day)
        self.vanished -= of_day(self.vanished, day) - vanished
        self.expected = self.expected - of_day(self.expected, day) + of_day(online, day)
        self.in_earlier_days[day] = set()
        for later in (other for other in self.in_earlier_days if other > day):
            self.in_earlier_days[later] |= {record.key for record in of_day(online, day)}

    def purge(self, records):
        assert records <= self.expected, "a record was deleted that the archive does not have"
        assert {record.state for record in records} <= {"done"}
        self.expected -= records
        self.purged += records

    def put_back(self, records):
        self.purged -= records
        self.expected += records
        for record in records:
            self.in_earlier_days[record.day] = set()
