"""The rows of a source that belong to no day."""

from retention_assets.postgres.records.snapshot import reading
from retention_assets.postgres.records.survey import STRAY_LIMIT, count_strays
from retention_assets.run.services import Services


def describe_strays(services: Services, source: str) -> list[str]:
    """A sentence for each kind of row that belongs to no day, and so stays online for ever."""
    inspected, first = services.inspect(source).source, services.config.first_day(source)
    with services.database.transaction("read", reading(inspected)) as transaction:
        strays = count_strays(transaction, inspected, first, services.today())
    kinds = (
        (strays.timeless, f"have a NULL {inspected.time.name}", "Give them a time"),
        (strays.infinite, f"have an infinite {inspected.time.name}", "Give them a time"),
        (strays.early, f"lie before start_date ({first})", "Move start_date back"),
        (strays.distant, "lie over a year ahead", "Correct their time, or time_unit,"),
    )
    return [
        f"{count:,}{' or more' * (count >= STRAY_LIMIT)} rows of {inspected.root.label} {kind}, "
        f"so they belong to no day. {fix} to have them archived."
        for count, kind, fix in kinds
        if count
    ]
