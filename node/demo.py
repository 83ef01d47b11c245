"""`hilum demo`: generated studies through a real node, and back to a stand-in PACS."""

import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Column, Table
from sqlalchemy import select

from dicom_io.errors import HilumError
from dicom_io.overlay import write_overlay
from dicom_io.provenance import NOTICE
from dicom_io.sr_reading import read_measurements
from node.config import Config, Peer
from node.database import Database
from node.records import Delivery, DeliveryState, Job
from node.sender import Sender
from node.service import running_node
from node.stand_in import LOOPBACK, free_port, stand_in_pacs
from pipelines.catalogue import load_pipeline, pipeline_names
from pipelines.outcome import Status

PATIENCE_SECONDS = 300


def run_demo(out: Path, keep: bool) -> None:
    console, names, pacs_port = (
        Console(width=110, markup=False, highlight=False),
        pipeline_names(),
        free_port(),
    )
    out.mkdir(parents=True, exist_ok=True)
    tables = {
        "node": {"port": free_port(), "quiet_seconds": 1, "min_free_gb": 0.1},
        "web": {"port": free_port(), "token_file": "token"},
        "peers": {"pacs": {"ae_title": "PACS", "host": LOOPBACK, "port": pacs_port}},
        "routes": [{"pipeline": name, "deliver_to": ["pacs"]} for name in names],
    }
    console.print("Starting a node and a stand-in PACS on loopback.")
    with TemporaryDirectory() as folder, stand_in_pacs(Path(folder) / "pacs", pacs_port) as stored:
        config = Config.model_validate(tables, context=Path(folder))
        node = Peer(ae_title=config.node.ae_title, host=LOOPBACK, port=config.node.port)
        with running_node(config) as database:
            for name in names:
                source = load_pipeline(name).write_phantom(Path(folder) / name)
                console.print(f"\nSending the {len(source)} slices of the {name} phantom.")
                if problems := [why.reason for _, why in Sender("PACS", node).send(source) if why]:
                    raise HilumError(problems[0])
                _await_results(database, name)
                seg, sr, overlay = (
                    out / f"{name}-{end}" for end in ("seg.dcm", "sr.dcm", "overlay.png")
                )
                images = [out / f"{name}-image-{n}.dcm" for n in range(1, len(stored) - 1)]
                for received, kept in zip(stored, (seg, sr, *images), strict=True):
                    shutil.copyfile(received, kept)
                stored.clear()
                write_overlay(source, seg, sr, overlay)
                console.print("The PACS received this report on the synthetic scan:\n", _table(sr))
                console.print(
                    f"\nSEG      {seg}\nSR       {sr}\nImages   {out / name}-image-*.dcm\n"
                    f"Overlay  {overlay}",
                    soft_wrap=True,
                )
            console.print(f"\n{NOTICE}")
            if keep and config.web:
                console.print(f"\nConsole  http://{LOOPBACK}:{config.web.port}/")
                console.print(f"Token    {config.web.token_file.read_text()}\nCtrl-C stops it.")
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(1)


def _table(sr: Path) -> Table:
    rows = read_measurements(sr)
    names = list(sorted(rows.values(), key=len)[-1])
    table = Table(
        Column(min_width=24), *(Column(name, justify="right") for name in names), box=None
    )
    for subject, figures in rows.items():
        table.add_row(
            subject, *("{:g} {}".format(*figures[n]) if n in figures else "-" for n in names)
        )
    return table


def _await_results(database: Database, pipeline: str) -> None:
    """Each series is offered to every route. The one job that does not skip it must be done."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    ended = (
        select(Job)
        .filter_by(pipeline=pipeline)
        .where(Job.finished_at.is_not(None), Job.status != Status.SKIPPED)
    )
    while time.monotonic() < deadline:
        with database.begin() as session:
            job = session.scalar(ended)
            owed = session.scalar(select(Delivery).filter_by(status=DeliveryState.PENDING))
        if job and job.status != Status.DONE:
            raise HilumError(f"The job ended as {job.status}. {job.reason}")
        if job and not owed:
            return
        time.sleep(0.1)
    raise HilumError(f"No result came back in {PATIENCE_SECONDS} s.")
