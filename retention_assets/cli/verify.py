"""`retention verify`."""

import typer

from retention_assets.cli.options import (
    ConfigFile,
    MaybeFirstDay,
    MaybeLastDay,
    Sources,
    read_config,
)


def verify(
    invocation: typer.Context,
    source: Sources = None,
    first: MaybeFirstDay = None,
    last: MaybeLastDay = None,
    config: ConfigFile = None,
) -> None:
    """Re-read the stored revisions against their manifests. Needs only the store."""
    from retention_assets.history import verify as engine
    from retention_assets.run.services import Services

    failed = False
    with Services(read_config(invocation, config)) as services:
        for name in source or services.config.sources:
            days = revisions = records = findings = 0
            archive, ledger = services.archive(name), services.ledger(name)
            for verified in engine.verify(archive, ledger, services.clock(), first, last):
                days += 1
                revisions += len(verified.revisions)
                records += sum(each.manifest.record_count for each in verified.revisions)
                findings += len(verified.findings)
                for finding in verified.findings:
                    print(f"{name} {verified.day}  {finding}", flush=True)
            tally = f"{days:,} days, {revisions:,} sound revisions of {records:,} records"
            summary = f"{tally}, {findings or 'no'} findings" if days else "nothing is archived"
            print(f"{name}: {summary}.", flush=True)
            failed |= findings > 0
    raise typer.Exit(int(failed))
