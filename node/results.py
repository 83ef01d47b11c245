"""A job's objects, put in the outboxes of the peers that take them."""

from collections.abc import Mapping
from pathlib import Path

from sqlalchemy.orm import Session

from dicom_io.identity import read_filing
from node.config import Peer, Route
from node.holdings import hold_results
from node.records import Backfill, Delivery, DeliveryState, Job
from node.spool import Spool


def queue_results(
    session: Session,
    job: Job,
    files: Mapping[str, Path],
    route: Route,
    peers: Mapping[str, Peer],
    spool: Spool,
) -> None:
    backfill = Backfill.of(job.series, session)
    hold = route.hold or (backfill and not backfill.deliver)
    for kind, path in files.items():
        reference, job.filing = read_filing(path)
        if kind == "sr":
            job.report = reference._asdict()
        job.deliveries.extend(
            Delivery(
                peer=name,
                kind=kind,
                path=str(path.relative_to(spool.root)),
                uids=reference._asdict(),
                status=DeliveryState.HELD if hold else DeliveryState.PENDING,
            )
            for name in dict.fromkeys(route.deliver_to)
            if _takes(peers[name], kind, "sr_2d" in files)
        )
    hold_results(session, job, [path for kind, path in files.items() if kind != "sr_2d"])


def _takes(peer: Peer, kind: str, has_flat_report: bool) -> bool:
    """A report without patient coordinates is 2D as it is."""
    if kind == "sr" and not has_flat_report and "sr_2d" in peer.takes:
        return True
    return ("images" if kind.startswith("image_") else kind) in peer.takes
