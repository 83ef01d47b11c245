"""Searches and console pages, with many studies on record."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

import requests
import typer

from dicom_io.synthetic import write_series
from node.stand_in import free_port, stand_in_pacs
from pipelines.liver.phantom import abdomen
from tests.programs import Node, wait_for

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


def main(studies: int = 10_000) -> None:
    with TemporaryDirectory() as scratch, requests.Session() as http:
        folder, port, http.trust_env = Path(scratch), free_port(), False
        node = Node(folder, port, peer='takes = ["seg", "sr", "images"]').with_web()
        with stand_in_pacs(folder / "pacs", port), node.running():
            http.headers.update(node.authorization)
            node.send(write_series(abdomen(), folder / "in"))
            wait_for(lambda: node.statuses("deliveries") == ["stored"] * 5)
            multiply_study(node.data / "hilum.sqlite", studies)
            time.sleep(1)
            typer.echo(f"With {studies:,} studies (ms, median of 7):")
            for path in SEARCHES:
                url = node.dicomweb.removesuffix("/dicom-web") + path
                times = repeat(lambda url=url: http.get(url).raise_for_status(), number=1, repeat=7)
                typer.echo(f"{1000 * median(times):7.0f}  {path}")


if __name__ == "__main__":
    typer.run(main)
