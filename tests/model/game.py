"""Random steps of an application and an operator, each of which keeps the model up to date."""

import json
from collections import Counter
from contextlib import suppress
from datetime import datetime
from itertools import count

from retention_assets.errors import Mismatch
from retention_assets.history.records import Part, range_history, read_part
from retention_assets.run.outcomes import Failed
from tests.journal.support import lose_ledger
from tests.model.model import Model, Record, of_day
from tests.restore.support import release, restore
from tests.support.site import DAY1, DAY2, at, at_step, only

DAYS = (DAY1, DAY2)


class Killed(BaseException):
    pass


def kill():
    raise Killed


class Game:
    def __init__(self, site, shape, random):
        self.site, self.shape, self.random = site, shape, random
        self.model = Model(keyed=bool(shape.key))
        self.numbers, self.ever, self.added_columns = count(1), [], []
        self.revisions = {}
        self.has_copies = not shape.key and not shape.children
        site.sql(shape.ddl)
        source = {"table": "log", "time_column": "at", "final_when": "state = 'done'"}
        if shape.children:
            source["children"] = {"items": {"table": "item", "join": {"log_id": "id"}}}
        site.configure(limits={"batch_rows": 3}).configure(**shape.settings)
        site.install(log=source | shape.source)
        for _ in range(4):
            self.insert()

    # What there is

    def record(self, fields, children):
        key = tuple(fields[name] for name in self.shape.key or ["at"])
        note = f"{fields['id']}: {fields['note']}"
        return Record(key, fields["at"], fields["state"], note, tuple(sorted(children)))

    def parse(self, line):
        fields = json.loads(line)
        fields["at"] = datetime.fromisoformat(fields["at"])
        return self.record(fields, [item["label"] for item in fields.get("items", ())])

    def online(self):
        labels = (
            "array(select label from item where log_id = id)" if self.shape.children else "null"
        )
        rows = self.site.sql(f"select id, at, state, note, {labels} from log")
        names = ("id", "at", "state", "note")
        return Counter(self.record(dict(zip(names, r, strict=False)), r[4] or ()) for r in rows)

    def stored(self):
        """The history, its vanished records, and each day's newest revision."""
        history, vanished = Counter(), Counter()
        with self.site.services() as services:
            archive = services.archive("log")
            days = range_history(archive).days
            for part in (part for day in days for part in day.parts):
                for found, lines in ((history, part.lines), (vanished, part.vanished)):
                    for _, text in read_part(archive, Part(part.revision, lines)):
                        found.update(map(self.parse, text.split(b"\n")[:-1]))
        return history, vanished, {day.day: day.identity for day in days}

    def check(self, stored=None):
        history, vanished, _ = stored or self.stored()
        wanted = self.model.history
        assert (history - wanted, wanted - history) == ({}, {}), "too many, and too few"
        assert vanished == self.model.vanished

    # The application

    def instant(self):
        return at(self.random.choice(DAYS), self.random.randrange(1, 9))

    def add(self, number, instant, state, note):
        self.site.sql("insert into log values (%s, %s, %s, %s)", number, instant, state, note)
        self.ever.append((number, instant, state, note))
        for _ in range(self.random.randrange(3) * self.shape.children):
            self.site.sql("insert into item values (%s, %s)", number, self.random.choice("ab"))

    def some_row(self):
        """Its ctid is no key, so the rows are put in an order that does not depend on it."""
        rows = self.site.sql("select tableoid, ctid, id from log order by id, at, state, note")
        oid, ctid, number = self.random.choice(rows) if rows else (0, "(0,0)", 0)
        return f"tableoid = {oid} and ctid = '{ctid}'", number

    def insert(self):
        for _ in range(self.random.randint(1, 6)):
            state = self.random.choice(["done", "done", "done", "open"])
            self.add(next(self.numbers), self.instant(), state, "new")

    def reuse_a_key(self):
        """In a table with no key, further copies of a row."""
        number, instant, state, note = self.random.choice(self.ever)
        if self.has_copies:
            for _ in range(self.random.randint(1, 4)):
                self.add(number, instant, state, note)
        elif number not in self.site.ids() and self.shape.key:
            instant = self.random.choice([instant, self.instant()])
            self.add(number, instant, "done", f"reused {next(self.numbers)}")

    def finish(self):
        rest = self.random.randrange(2)
        self.site.sql("update log set state = 'done' where state = 'open' and id %% 2 = %s", rest)

    def edit(self):
        row, number = self.some_row()
        if (
            self.shape.children
            and self.site.ids().count(number) == 1
            and self.random.random() < 0.5
        ):
            self.site.sql("insert into item values (%s, %s)", number, f"c{next(self.numbers)}")
        else:
            self.site.sql(f"update log set note = 'edit {next(self.numbers)}' where {row}")

    def delete(self):
        row, number = self.some_row()
        if self.shape.children:
            self.site.sql("delete from item where log_id = %s", number)
        self.site.sql(f"delete from log where {row}")

    def move(self):
        note, instant = f"moved {next(self.numbers)}", self.instant()
        self.site.sql(
            f"update log set at = %s, note = %s where {self.some_row()[0]}", instant, note
        )

    def migrate(self):
        choice = self.random.randrange(3)
        if choice == 0:
            self.added_columns.append(f"c{next(self.numbers)}")
            self.site.sql(f"alter table log add {self.added_columns[-1]} int default 7")
        elif choice == 1 and self.added_columns:
            self.site.sql(f"alter table log drop {self.added_columns.pop(0)}")
        else:
            kind = self.random.choice(["text", "varchar(40)"])
            self.site.sql(f"alter table log alter note type {kind}")

    def vacuum_full(self):
        self.site.sql("vacuum full log" + ", item" * self.shape.children)

    # The operator

    def run(self, **request):
        """Gives the failures. A check may fail, since rows are edited, but nothing else may."""
        online, failures = self.online(), []
        with suppress(Killed):
            failures = only(self.site.run(last=DAY2, **request), Failed)
        assert [each for each in failures if not isinstance(each.error, Mismatch)] == []
        left, stored = self.online(), self.stored()
        _, vanished, newer = stored
        assert left <= online
        for day in DAYS:
            if newer.get(day) != self.revisions.get(day):
                self.model.archive(day, online, hint=vanished)
            self.model.purge(purged := of_day(online - left, day))
            online -= purged
        self.revisions = newer
        self.check(stored)
        return failures

    def archive(self):
        self.run(purge=False)

    def purge(self):
        if len(self.revisions) == len(DAYS):
            self.run(archive=False)

    def killed_purge(self):
        self.run(progress=at_step("purge", kill, after=self.random.randint(1, 6)))

    def restore_live(self):
        if len(self.revisions) < len(DAYS):
            return
        first = self.random.choice(DAYS)
        days = DAYS[DAYS.index(first) :][: self.random.randint(1, 2)]
        include_vanished, before = self.random.random() < 0.3, self.online()
        done = restore(self.site, days[0], days[-1], None, include_vanished=include_vanished)
        after = self.online()
        assert before <= after
        purged, vanished = Counter(), Counter()
        for day in days:
            purged += of_day(self.model.purged, day)
            vanished += self.model.vanished_by_now(day, before, hint=after - before - purged)
        assert done.vanished == vanished.total()
        wanted = purged + vanished if include_vanished else purged
        assert after - before <= wanted
        left_out = wanted - (after - before)
        assert set(map(self.held_once, left_out)) <= set(map(self.held_once, after)) - {None}
        reported = sum(len(each.lines) for each in done.left_out.values())
        assert reported == sum(n for record, n in left_out.items() if record not in after)
        self.model.put_back(purged & (after - before))
        self.check()
        if self.random.random() < 0.7:
            self.release()

    def held_once(self, record):
        """What no two online rows may share: the key, or else the id that children refer to."""
        if self.shape.key:
            return record.key
        return record.note.split()[0] if self.shape.children else None

    def release(self):
        release(self.site)

    def lose_ledger(self):
        lose_ledger(self.site)

    # The end

    def settle(self):
        """Two runs may each report edits. After that, every final row must go."""
        self.release()
        assert not (self.run() and self.run() and self.run())
        # A purged day is not archived again just because a pending row has changed.
        expected, online = self.model.expected, self.online()
        assert all(of_day(expected, day).total() == of_day(online, day).total() for day in DAYS)
        assert {record.state for record in self.online()} <= {"open"}

    def check_restored_copy(self):
        restore(self.site, DAY1, DAY2)
        rows = self.site.sql("select at, state, id || ': ' || note from back.log")
        assert Counter(rows) == Counter(record[1:4] for record in self.model.history.elements())
        if self.shape.children:
            labels = Counter(label for (label,) in self.site.sql("select label from back.item"))
            assert labels == Counter(c for r in self.model.history.elements() for c in r.children)


STEPS = {
    Game.insert: 4,
    Game.reuse_a_key: 4,
    Game.finish: 2,
    Game.edit: 3,
    Game.delete: 3,
    Game.move: 3,
    Game.migrate: 2,
    Game.vacuum_full: 1,
    Game.run: 3,
    Game.archive: 2,
    Game.purge: 1,
    Game.killed_purge: 3,
    Game.restore_live: 3,
    Game.lose_ledger: 1,
}
"""Each with its weight."""
