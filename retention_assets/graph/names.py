"""What one installation calls its assets, ops, jobs and resources."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from dagster import AssetKey

from retention_assets.errors import ConfigError
from retention_assets.ledger.days import Step


@dataclass(frozen=True)
class Names:
    key_prefix: tuple[str, ...] = ()

    @classmethod
    def of(cls, key_prefix: str | Sequence[str]) -> Names:
        """A prefix given as text has `/` between its parts."""
        parts = filter(None, key_prefix.split("/")) if isinstance(key_prefix, str) else key_prefix
        names = cls(tuple(parts))
        for part in names.key_prefix:
            if not re.fullmatch(r"[A-Za-z0-9_]+", part):
                raise ConfigError(
                    f"key_prefix also names jobs, so use letters, digits and _, not {part!r}."
                )
        return names

    @property
    def prefix(self) -> str:
        """Starts the name of every op, job, schedule, sensor, pool and resource."""
        return "_".join((*self.key_prefix, "retention_"))

    @property
    def catch_up(self) -> str:
        """The job, and its one op."""
        return f"{self.prefix}catch_up"

    @property
    def reverify(self) -> str:
        """The job, and its one op."""
        return f"{self.prefix}reverify"

    @property
    def verify(self) -> str:
        return f"{self.prefix}verify"

    @property
    def hold(self) -> str:
        return f"{self.prefix}hold"

    @property
    def release(self) -> str:
        return f"{self.prefix}release"

    @property
    def restore(self) -> str:
        return f"{self.prefix}restore"

    @property
    def engine(self) -> str:
        return f"{self.prefix}engine"

    @property
    def s3(self) -> str:
        return f"{self.prefix}s3"

    def asset(self, source: str, name: Literal["archive", "purge", "parquet"]) -> AssetKey:
        return AssetKey([*self.key_prefix, source, name])

    def table(self, source: str, table: str) -> AssetKey:
        name = re.sub(r"\W", "_", table, flags=re.ASCII)
        return AssetKey([*self.key_prefix, source, "table", name])

    def days(self, source: str) -> str:
        """The job that archives and purges one day of a source, and its one op."""
        return f"{self.prefix}{source}_days"

    def op(self, source: str, step: Step | Literal["parquet"]) -> str:
        return f"{self.prefix}{source}_{step}"

    def ops_of(self, source: str) -> set[str]:
        steps = {self.op(source, step) for step in get_args(Step)}
        return steps | {self.op(source, "parquet"), self.days(source)}

    def ops(self, sources: Iterable[str]) -> set[str]:
        """The ops whose failure alerts. Whoever holds or restores days is there to see it fail."""
        return {self.catch_up, self.reverify, self.verify}.union(*map(self.ops_of, sources))
