"""`hilum init`, `hilum check` and `hilum pull`."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from node.job_commands import DEFAULT_CONFIG, ConfigFile, open_records, user_name

DATE_FORMATS = ["%Y-%m-%d", "%Y%m%d"]


def init(
    config: Annotated[Path, Option(help="The file to write.")] = DEFAULT_CONFIG,
    pacs_ae_title: Annotated[str, Option(help="The PACS's title.")] = "PACS",
    pacs_host: Annotated[str, Option(help="Its name or address.")] = "127.0.0.1",
    pacs_port: Annotated[int, Option(help="Where it takes results.")] = 4242,
) -> None:
    """Write a working configuration, and a token for the console."""
    from node.setting_up import write_configuration

    settings = write_configuration(config, pacs_ae_title, pacs_host, pacs_port)
    node, web, option = settings.node, settings.web, f"--config {shlex.quote(str(config))}"
    assert web
    typer.echo(
        f"Wrote {config}. The node will listen on {node.host}.\n\n"
        f"1. In the PACS, add the destination {node.ae_title}, on port {node.port} here,\n"
        "   and forward CT and MR to it.\n"
        f"2. hilum check {option}\n"
        f"3. hilum serve {option}\n"
        f"4. Open http://{web.host}:{web.port}/ and log in with the token in {web.token_file}"
    )


def check(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Try the configuration, each peer and each model. Sends no images."""
    from node.config import load_config
    from node.setting_up import check

    settings, failed = load_config(config), False
    typer.echo(f"ok      configuration: {config} is valid.")
    for subject, in_order, text in check(settings):
        typer.echo(f"{'ok' if in_order else 'FAILED':8}{subject}: {text}")
        failed |= not in_order
    raise typer.Exit(failed)


def pull(
    accession: Annotated[list[str] | None, Option(help="An accession number. Repeatable.")] = None,
    first: Annotated[datetime | None, Option("--from", formats=DATE_FORMATS)] = None,
    last: Annotated[datetime | None, Option("--to", formats=DATE_FORMATS)] = None,
    peer: Annotated[str | None, Option(help="The peer to ask, if there are several.")] = None,
    deliver: Annotated[bool, Option("--deliver", help="Send the results, not hold them.")] = False,
    again: Annotated[bool, Option("--again", help="Also those pulled before.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the studies.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Have a peer send earlier studies to the running node, behind live work."""
    from node.pulling import Puller, queries_for

    days = (moment.date() if moment else None for moment in (first, last))
    queries = queries_for(accession or [], *days)
    puller = Puller(*open_records(config), peer)
    found = puller.find(queries)
    matched = {number.casefold() for number in found.values()}
    missing = [each for each in accession or [] if each.strip().casefold() not in matched]
    for each in missing:
        typer.echo(f"No CT or MR study has the accession number {each!r}.")
    typer.echo(f"Studies found: {len(found)}.")
    failed = bool(missing or not found)
    for number, study in enumerate([] if dry_run else found, start=1):
        went_well, text = puller.pull(study, deliver=deliver, again=again, user=user_name())
        typer.echo(f"{number} of {len(found)}, {study!r}: {text}")
        failed |= not went_well
    if not (deliver or dry_run or failed):
        typer.echo(
            "Results of pulled studies are held. The same command with --deliver sends them."
        )
    raise typer.Exit(failed)
