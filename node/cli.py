"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dicom_io.errors import HilumError
from node.job_commands import DEFAULT_CONFIG, ConfigFile, audit, jobs
from node.model_commands import Device, ModelFolder, evaluate, train
from node.resources import kept_for_good
from node.setup_commands import check, init, pull

app = typer.Typer(
    help="A DICOM node for liver CT and circle of Willis MRA. For research only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(jobs, name="jobs")
for command in (init, check, pull, audit):
    app.command()(command)
app.add_typer(train, name="train")
app.add_typer(evaluate, name="evaluate")

Input = Annotated[
    Path, Argument(metavar="INPUT", help="DICOM in a folder or zip, or a NIfTI file.")
]


@app.callback()
def set_up() -> None:
    from dicom_io.files import silence_libraries

    silence_libraries()


@app.command()
def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the node until SIGTERM or Ctrl-C."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("node").setLevel(logging.INFO)
    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with kept_for_good():
            from node.config import load_config
            from node.service import running_node

        with running_node(load_config(config)):
            while True:
                time.sleep(1)
    except KeyboardInterrupt:
        logging.getLogger("node").info("Stopped.")


@app.command()
def run(
    given: Input,
    out: Annotated[Path, Option(help="Where the results and results.json go.")],
    pipeline: Annotated[str | None, Option(help="Only this pipeline.")] = None,
    model: ModelFolder = None,
    device: Device = "auto",
    overlay: Annotated[bool, Option("--overlay", help="Also draw each result as a PNG.")] = False,
    nifti: Annotated[bool, Option("--nifti", help="Also write the labels as NIfTI.")] = False,
    keep_empty_frames: Annotated[
        bool, Option("--keep-empty-frames", help="Give each segment a frame on every slice.")
    ] = False,
    workers: Annotated[
        int | None, Option(min=1, max=64, help="Studies at once. Else what the machine suits.")
    ] = None,
    cluster: Annotated[str | None, Option(help="A Dask scheduler, whose workers analyse.")] = None,
    cluster_tls: Annotated[
        tuple[Path, Path, Path] | None,
        Option(metavar="CERTIFICATE KEY TRUSTED", help="For a tls:// scheduler."),
    ] = None,
) -> None:
    """Do the node's work on a folder, with no PACS. Run it again to resume."""
    from node.batch import Plan, run_studies
    from node.config import ClusterSettings, validated
    from node.inputs import opened
    from pipelines.catalogue import pipeline_names
    from pipelines.manifest import Manifest
    from pipelines.outcome import Status

    (out / "results.json").unlink(missing_ok=True)
    pipeline = pipeline or (Manifest.read(model).pipeline if model else None)
    settings = None
    if cluster:
        files = zip(("certificate", "private_key", "trusted"), cluster_tls or (), strict=False)
        settings = validated(
            ClusterSettings, {"scheduler": cluster, **dict(files)}, Path(), "--cluster"
        )
    plan = Plan(
        out=out,
        pipelines=(pipeline,) if pipeline else tuple(pipeline_names()),
        model=model,
        device=device,
        keep_empty_frames=keep_empty_frames,
        extras=("overlay",) * overlay + ("nifti",) * nifti,
        cluster=settings,
    )
    with opened(given) as studies:
        entries = run_studies(given, studies, plan, workers)
    for entry in entries:
        detail = entry["reason"] or ", ".join(str(out / path) for path in entry["files"].values())
        line = f"Series {entry['series_instance_uid']!r} {entry['status']}: {detail}"
        typer.echo(line, err=entry["status"] in (Status.REFUSED, Status.FAILED))
    statuses = {entry["status"] for entry in entries}
    if Status.DONE not in statuses or Status.FAILED in statuses:
        raise typer.Exit(1)


@app.command()
def route(
    given: Input,
    config: ConfigFile = DEFAULT_CONFIG,
    calling_ae: Annotated[str | None, Option(help="The sender. Else the first peer.")] = None,
) -> None:
    """Say which route would take each series, or why not. Runs no job."""
    from node.config import load_config
    from node.inputs import opened
    from node.routing import explain_routes

    settings = load_config(config)
    sender = calling_ae or next(iter(settings.peers.values())).ae_title or ""
    with opened(given) as studies:
        for line in explain_routes(studies, sender, settings.route_of):
            typer.echo(line)


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the results go.")] = Path("demo-output"),
    keep: Annotated[bool, Option("--keep", help="Leave the console up, until Ctrl-C.")] = False,
) -> None:
    """Send generated studies through a node and back to a stand-in PACS, on loopback."""
    from node.demo import run_demo

    run_demo(out, keep)


def main() -> None:
    # numpy's matrices here are tiny, and its idle threads would spin on the cores that torch needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except (HilumError, OSError) as error:
        sys.exit(f"Error: {error}")
