"""`retention verify`."""

import json
import re
from collections.abc import Callable
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retention_assets.cli.options import (
    ConfigFile,
    MaybeFirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)
from retention_assets.errors import ConfigError
from retention_assets.words import count, printable

if TYPE_CHECKING:
    from retention_assets.history.chain import Defect
    from retention_assets.run.services import Services

Heads = Annotated[
    list[str] | None,
    typer.Option(
        "--head",
        metavar="SHA256",
        help="Fail unless a source's journal leads back to this head. May be given several times.",
    ),
]


def verify(
    invocation: typer.Context,
    source: Sources = None,
    first: MaybeFirstDay = None,
    last: MaybeLastDay = None,
    head: Heads = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: ConfigFile = None,
) -> None:
    """Re-read the stored revisions against their manifests and journal. Needs only the store."""
    from retention_assets.run.services import Services

    def say(line: str) -> None:
        if not as_json:
            print(printable(line), flush=True)

    unseen = {each.lower() for each in head or ()}
    if not all(re.fullmatch("[0-9a-f]{64}", each) for each in unseen):
        raise ConfigError("--head needs all 64 digits of a SHA-256, as `verify --json` prints it.")
    with Services(read_config(invocation, config)) as services:
        sources = {
            name: _verify_source(services, name, first, last, unseen, say)
            for name in services.config.chosen_sources(source)
        }
    for each in sorted(unseen):
        say(
            f"No journal of {', '.join(sources)} leads back to {each}. It was cut short or "
            "rewritten, that entry has expired, or the head is another source's."
        )
    ok = not unseen and not any(report["findings"] for report in sources.values())
    if as_json:
        document = {"ok": ok, "heads_not_found": sorted(unseen), "sources": sources}
        print(json.dumps(document, default=date.isoformat))
    raise typer.Exit(int(not ok))


def _verify_source(
    services: Services,
    name: str,
    first: date | None,
    last: date | None,
    unseen: set[str],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Removes from `unseen` the heads that this source's journal has."""
    from retention_assets.days import listed, require_range, stretches
    from retention_assets.history import verify as engine

    require_range(first, last)
    archive, ledger = services.archive(name), services.ledger(name)
    findings: list[dict[str, Any]] = []

    def report(day: date | None, found: tuple[Defect, ...]) -> None:
        for each in found:
            say(f"{name} {day or 'journal'}  {each}")
            facts = {"revision": each.revision, "superseded": each.superseded}
            findings.append({"day": day, "problem": each.subject, **facts})

    journal = engine.verify_journal(archive, ledger)
    unseen -= journal.chain
    report(None, journal.findings)
    days = revisions = records = 0
    expired, cold = [], []
    for verified in engine.verify(archive, ledger, first, last):
        days += 1
        revisions += len(verified.revisions)
        records += sum(each.manifest.record_count for each in verified.revisions)
        expired += [verified.day] * verified.expired
        cold += [verified.day] * bool(verified.cold)
        report(verified.day, verified.findings)
    for which, state in ((expired, "expired"), (cold, "in cold storage, and not read")):
        if which:
            these = count(len(which), "day is", "days are")
            say(f"{name}: {these} {state}: {listed(stretches(which))}.")
    found = count(len(findings), "finding") if findings else "no findings"
    tally = (
        f"{count(days, 'day')}, {count(revisions, 'sound revision')} of "
        f"{count(records, 'record')}, {found}"
    )
    say(f"{name}: {tally if days or findings else 'nothing is archived'}.")
    return {
        "head": journal.head,
        "journal_entries": journal.entries,
        "days": days,
        "revisions": revisions,
        "records": records,
        "expired": expired,
        "cold": cold,
        "findings": findings,
    }
