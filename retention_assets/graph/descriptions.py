"""What the UI says about this installation, in Markdown. It holds no secret."""

import re
from collections.abc import Iterable
from datetime import timedelta

from retention_assets.config import Config
from retention_assets.config.model import table_names
from retention_assets.config.values import Secret
from retention_assets.errors import ConfigError
from retention_assets.graph.names import Names
from retention_assets.store.location import open_store
from retention_assets.words import count, length_of, printable


def code(text: str) -> str:
    """Users' text as a code span, in which no link, image or tag has any effect."""
    line = printable(" ".join(text.split()))
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def listing(names: Iterable[str]) -> str:
    *others, last = map(code, names)
    return f"{', '.join(others)} and {last}" if others else last


def store_name(config: Config, url: Secret) -> str:
    """The URL, unless it comes from a variable or is not valid: then it may hold a secret."""
    if url.env:
        return f"the store in {code('$' + url.env)}"
    try:
        return code(open_store(config.store.model_copy(update={"url": url})).url)
    except ConfigError:
        return "a store whose URL is not valid (see `retention doctor`)"


def of_table(config: Config, source: str, table: str) -> str:
    root = config.source(source).table
    if table != root:
        return f"The application's table {code(table)}. Its rows go with those of {code(root)}."
    return f"The application's table {code(table)}."


def of_archive(config: Config, names: Names, source: str) -> str:
    settings = config.source(source)
    root, *children = table_names(settings)
    rows = f"rows of {code(root)}" + (f" where {code(settings.where)}" if settings.where else "")
    nested = f", each with its rows of {listing(children)}" if children else ""
    omitted = settings.omit_columns
    return _paragraphs(
        f"Stored in {store_name(config, config.store.url)}, as gzipped JSON Lines.",
        f"A partition has one day's {rows}{nested}. Days go by {code(settings.time_column)}, in "
        f"{code(config.timezone)}." + (f" Left out: {listing(omitted)}." if omitted else ""),
        f"{purging(config, source)} {_final_rule(config, source)}",
        "A partition's figures are the day's totals, and `purge` says why it is still online.",
        # Dagster links no automation to the assets of a job that is made of an op.
        f"It is kept up to date by the schedule {code(names.catch_up + '_schedule')}, while that "
        "is switched on under Automation.",
    )


def of_purge(config: Config, names: Names, source: str) -> str:
    if not config.purge.enabled:
        partitions = (
            "Until `purge.enabled` is true, its partitions stay missing and none is overdue. Each "
            "archived day gets an observation, with the number of records that would be deleted."
        )
    else:
        partitions = (
            "Only days that are due have a partition, so a missing one is overdue or on hold. The "
            f"same day of `archive` says which. To keep a day online, launch {code(names.hold)}."
        )
    if config.purge.enabled and config.purge.policy == "monthly":
        partitions += " A month that falls due appears when the code location is next reloaded."
    return _paragraphs(
        purging(config, source),
        f"A purge deletes a day's final rows from {listing(table_names(config.source(source)))}, "
        f"after proving that {store_name(config, config.store.url)} has them. "
        + _final_rule(config, source),
        partitions,
    )


def of_parquet(config: Config, url: Secret) -> str:
    return _paragraphs(
        f"A copy in {store_name(config, url)}, for other engines.",
        "Each day's history is one Parquet file. It may be replaced, and it is never proof.",
    )


def of_days_job(config: Config, source: str) -> str:
    return _paragraphs(
        f"Archives a day of {code(source)} and, if it is due, purges it: one run for each day.",
        f"{purging(config, source)} A day that has to wait fails neither its run nor a backfill.",
    )


def of_catch_up(config: Config) -> str:
    verb = "Archives and purges" if config.purge.enabled else "Archives"
    return _paragraphs(
        f"{verb} every due day of {listing(config.sources)}, oldest first, in one run.",
        f"The archive is in {store_name(config, config.store.url)}.",
        "\n".join(f"- {code(source)}: {purging(config, source)}" for source in config.sources),
    )


def of_schedule(config: Config) -> str:
    verb = "Archives and purges" if config.purge.enabled else "Archives, with purging off,"
    settle = length_of(timedelta(seconds=config.schedule.settle))
    return (
        f"{verb} {listing(config.sources)} once a night, {settle} after midnight in "
        f"{code(config.timezone)}. Its other ticks only make up for a missed or failed night."
    )


def purging(config: Config, source: str) -> str:
    keep_days = config.keep_days(source)
    if config.purge.policy == "monthly":
        longest = max(config.keep_days(name) or 0 for name in config.sources)
        rule = (
            f"a month goes whole, {count(longest, 'day')} after its end (`keep_days: {longest}`, "
            "`policy: monthly`)"
        )
    else:
        rule = (
            f"today and {count(keep_days or 0, 'day')} before it stay online "
            f"(`keep_days: {keep_days}`, `policy: daily`)"
        )
    if config.purge.enabled:
        return f"Purging is on: {rule}."
    unset = keep_days is None
    return "Purging is off: nothing is deleted." + ("" if unset else f" Once it is on, {rule}.")


def _final_rule(config: Config, source: str) -> str:
    if rule := config.source(source).final_when:
        return f"A row is final when {code(rule)}. Any other is pending, and stays online."
    return "Every row is final: the source has no `final_when`."


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(texts)
