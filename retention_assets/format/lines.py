"""Sets of line numbers, which say which of an object's records are meant."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator


class LineSet:
    """Lines count from 1, as `sed -n` counts them. It is kept as ranges, and never changes."""

    def __init__(self, ranges: Iterable[range] = ()) -> None:
        merged: list[range] = []
        for each in sorted(filter(None, ranges), key=lambda each: each.start):
            if merged and each.start <= merged[-1].stop:
                merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
            else:
                merged.append(each)
        self.ranges = tuple(merged)

    @classmethod
    def of(cls, numbers: Iterable[int]) -> LineSet:
        return cls(range(number, number + 1) for number in numbers)

    @classmethod
    def union(cls, sets: Iterable[LineSet]) -> LineSet:
        return cls(each for lines in sets for each in lines.ranges)

    @classmethod
    def parse(cls, text: str | LineSet) -> LineSet:
        """From text such as `1-9,12`."""
        if isinstance(text, LineSet):
            return text
        parts = [re.fullmatch(r"(\d+)(?:-(\d+))?", part) for part in str(text).split(",") if part]
        if not all(parts):
            raise ValueError("write lines as 1-9,12")
        return cls(range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part)

    def within(self, bounds: range) -> LineSet:
        """The lines inside `bounds`. Its cost follows the result, not the whole set."""
        first = bisect_right(self.ranges, bounds.start, key=lambda each: each.stop)
        last = bisect_right(self.ranges, bounds.stop, key=lambda each: each.start)
        return LineSet(
            range(max(each.start, bounds.start), min(each.stop, bounds.stop))
            for each in self.ranges[first:last]
        )

    def __or__(self, other: LineSet) -> LineSet:
        return LineSet(self.ranges + other.ranges)

    def __and__(self, other: LineSet) -> LineSet:
        return LineSet.union(map(self.within, other.ranges))

    def __sub__(self, other: LineSet) -> LineSet:
        starts = [0, *(each.stop for each in other.ranges)]
        stops = [*(each.start for each in other.ranges), self.ranges[-1].stop if self else 0]
        return LineSet.union(map(self.within, map(range, starts, stops, strict=False)))

    def __iter__(self) -> Iterator[int]:
        return (number for each in self.ranges for number in each)

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LineSet) and self.ranges == other.ranges

    def __hash__(self) -> int:
        return hash(self.ranges)

    def __str__(self) -> str:
        return ",".join(f"{r.start}-{r[-1]}" if len(r) > 1 else f"{r.start}" for r in self.ranges)

    def __repr__(self) -> str:
        return f"LineSet({self})"


NO_LINES = LineSet()

StoredLines = Annotated[LineSet, PlainValidator(LineSet.parse), PlainSerializer(str)]
"""A `LineSet` as a field of a stored document."""
