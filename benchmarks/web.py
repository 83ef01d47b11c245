"""DICOMweb beside Orthanc's, and searches and console pages with many studies on record."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

import requests
import typer
from dicomweb_client import DICOMwebClient
from pydicom import dcmread

from benchmarks.peers import seconds_of
from benchmarks.scans import scans_from
from dicom_io.synthetic import write_series
from node.web.paths import OCTETS
from tests.programs import Node, Orthanc, call, status_of, wait_for

SEARCHES = (
    "/dicom-web/studies?limit=100",
    "/dicom-web/studies?limit=100&offset=9000",
    "/dicom-web/studies?PatientID=7777",
    "/dicom-web/studies?PatientName=*nobody*",
    "/dicom-web/studies?ModalitiesInStudy=SEG&limit=100",
    "/dicom-web/studies/7777/series",
    "/dicom-web/studies",
    "/",
    "/?q=7777",
    "/?status=done&before=1000500",
    "/?status=parked",
    "/study?uid=7777",
    "/peers",
    "/metrics",
)


def multiply_study(database: Path, studies: int) -> None:
    """Copies of the first study's rows, under UIDs and patient IDs that count up."""
    new_id = "n + 1000000"
    own = "json_set(attributes, '$.PatientID', n || '', '$.StudyInstanceUID', n || '')"
    changes = {
        "series": dict.fromkeys(["series_instance_uid", "study_instance_uid", "patient_id"], "n")
        | {"id": new_id, "on_disk": "n % 10 = 0"},
        "jobs": {"id": new_id, "series_id": new_id},
        "deliveries": {"id": "NULL", "job_id": new_id},
        "holdings": {"id": "NULL", "series_id": new_id, "job_id": "job_id * 0 + n + 1000000"}
        | {"study_instance_uid": "n", "attributes": own},
    }
    first = {"series": "id", "jobs": "id", "deliveries": "job_id", "holdings": "series_id"}
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, changed in changes.items():
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            connection.execute(
                "WITH RECURSIVE numbers(n) AS "
                f"(SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {studies}) "
                f"INSERT INTO {table} SELECT {', '.join(changed.get(c, c) for c in columns)} "
                f"FROM numbers, {table} WHERE {first[table]} = 1"
            )


def transfers(
    client: DICOMwebClient, paths: list[Path], until_idle: Callable[[], object]
) -> dict[str, float]:
    images = list(map(dcmread, paths))
    series = images[0].StudyInstanceUID, images[0].SeriesInstanceUID
    stored = {"STOW-RS": seconds_of(lambda: client.store_instances(images))}
    until_idle()
    steps = {
        "WADO-RS, series": lambda: client.retrieve_series(*series),
        "WADO-RS, metadata": lambda: client.retrieve_series_metadata(*series),
        "WADO-RS, each frame": lambda: [
            client.retrieve_instance_frames(*series, image.SOPInstanceUID, [1], (OCTETS,))
            for image in images
        ],
    }
    return stored | {name: median(repeat(step, number=1, repeat=3)) for name, step in steps.items()}


def main(ct: Path | None = None, studies: int = 10_000) -> None:
    with TemporaryDirectory() as scratch, requests.Session() as http:
        folder, http.trust_env = Path(scratch), False
        scan = scans_from(ct, None)["CT 300"]
        paths = write_series(scan.make(), folder / "in", scan.kind)
        call("sync", "--file-system", folder)
        with Orthanc.with_dicomweb(folder / "orthanc").running() as orthanc:
            node = Node(folder, orthanc.port, 1, peer='takes = ["seg", "sr", "images"]').with_web()
            with node.running():
                theirs = transfers(DICOMwebClient(orthanc.dicomweb, http), paths, lambda: None)
                http.headers.update(node.authorization)
                ours = transfers(
                    DICOMwebClient(node.dicomweb, http),
                    paths,
                    lambda: wait_for(lambda: node.statuses("deliveries") == ["stored"] * 5),
                )
                typer.echo("300 slices of 512² (s)    Orthanc   Hilum")
                for name in ours:
                    typer.echo(f"{name:<24}{theirs[name]:9.2f}{ours[name]:8.2f}")
                typer.echo(f"The node's peak: {status_of(node.process.pid, 'VmHWM') / 1000:.0f} MB")
                multiply_study(node.data / "hilum.sqlite", studies)
                time.sleep(1)
                typer.echo(f"With {studies:,} studies (ms, median of 7):")
                for path in SEARCHES:
                    url = node.dicomweb.removesuffix("/dicom-web") + path
                    times = repeat(
                        lambda url=url: http.get(url).raise_for_status(), number=1, repeat=7
                    )
                    typer.echo(f"{1000 * sorted(times)[3]:7.0f}  {path}")


if __name__ == "__main__":
    typer.run(main)
