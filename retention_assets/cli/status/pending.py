"""`retention status --pending`: the key, time and age of rows left behind the online boundary."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

from retention_assets.online import Online
from retention_assets.run.services import Services


def pending_rows(services: Services, source: str, limit: int) -> dict[str, Any]:
    with services.database.transaction("read") as transaction:
        transaction.flush()  # begins it, and so puts our timeouts in force
        page = Online(services.config).pending(
            transaction.connection, source, limit=limit, keys_only=True
        )
    now, zone = services.clock(), ZoneInfo(services.config.timezone)
    rows = [
        {
            "key": row.key,
            "time": row.time and row.time.astimezone(zone),
            "age_seconds": row.time and round((now - row.time).total_seconds()),
        }
        for row in page.items
    ]
    return {"rows": rows, "more": page.next_cursor is not None}


def describe_pending(source: str, listing: dict[str, Any]) -> Iterator[str]:
    rows, more = listing["rows"], listing["more"]
    which = f"the oldest {len(rows):,} of more" if more else f"{len(rows):,}"
    yield f"{source}: {which} pending rows behind the online boundary"
    for row in rows:
        key = " ".join(f"{column}={value}" for column, value in row["key"].items())
        if row["time"]:
            age = timedelta(seconds=row["age_seconds"])
            time = row["time"].isoformat(" ", "seconds")
            yield f"  {time}  {age.days:>4} d {age.seconds // 3600:>2} h  {key}"
        else:
            yield f"  {key}"
