"""`hilum demo`: generated studies through a real node, and back to a stand-in PACS."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from dicom_io.errors import HilumError
from dicom_io.overlay import write_overlay
from dicom_io.provenance import NOTICE
from dicom_io.sr import read_measurements
from node.config import Config, Peer
from node.database import Database
from node.records import Delivery, DeliveryState, Job
from node.sender import Sender
from node.service import running_node
from node.stand_in import LOOPBACK, free_port, stand_in_pacs
from pipelines.catalogue import load_pipeline, pipeline_names
from pipelines.outcome import Status

PATIENCE_SECONDS = 300


def run_demo(out: Path) -> Iterator[str]:
    """Yields lines for the user as it goes."""
    out.mkdir(parents=True, exist_ok=True)
    for name in pipeline_names():
        with TemporaryDirectory() as scratch:
            yield from _demonstrate(name, Path(scratch), out)
    yield NOTICE


def _demonstrate(name: str, scratch: Path, out: Path) -> Iterator[str]:
    yield f"Drawing a phantom for the {name} pipeline."
    source = load_pipeline(name).write_phantom(scratch / "source")
    pacs_port = free_port()
    with stand_in_pacs(scratch / "pacs", pacs_port) as stored:
        tables = {
            "node": {"port": free_port(), "quiet_seconds": 1},
            "peers": {"pacs": {"ae_title": "PACS", "host": LOOPBACK, "port": pacs_port}},
            "routes": [{"pipeline": name, "deliver_to": ["pacs"]}],
        }
        config = Config.model_validate(tables, context=scratch)
        yield "Starting a node and a stand-in PACS on loopback."
        with running_node(config) as database:
            yield f"Sending {len(source)} slices."
            node = Peer(ae_title=config.node.ae_title, host=LOOPBACK, port=config.node.port)
            if problems := [why for _, why in Sender("PACS", node).send(source) if why]:
                raise HilumError(problems[0])
            _await_results(database)
    seg, sr, overlay = (out / f"{name}-{end}" for end in ("seg.dcm", "sr.dcm", "overlay.png"))
    for received, kept in zip(stored, (seg, sr), strict=True):
        kept.write_bytes(received.read_bytes())
    write_overlay(source, seg, overlay)
    yield "\nThe PACS received this report on the synthetic scan:\n"
    for subject, figures in read_measurements(sr).items():
        yield f"  {subject:<14}" + "".join(f"{value:8.1f} {unit}" for value, unit in figures)
    yield f"\nSEG      {seg}\nSR       {sr}\nOverlay  {overlay}\n"


def _await_results(database: Database) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with database.begin() as session:
            job = session.scalar(select(Job).where(Job.finished_at.is_not(None)))
            owed = session.scalar(select(Delivery).filter_by(status=DeliveryState.PENDING))
        if job and job.status != Status.DONE:
            raise HilumError(f"The job ended as {job.status}. {job.reason}")
        if job and not owed:
            return
        time.sleep(0.1)
    raise HilumError(f"No result came back in {PATIENCE_SECONDS} s.")
