"""A node over many series, with many jobs already on record."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from timeit import repeat

import typer

from benchmarks.web import multiply_study
from dicom_io.synthetic import write_series
from node.config import load_config
from node.database import open_database
from node.jobs import Jobs
from node.outbox import Outbox
from node.retention import Retention
from node.search import find_jobs
from node.sender import Sender
from node.spool import Spool
from node.stand_in import free_port, stand_in_pacs
from tests.programs import Node, status_of, storescu, wait_for
from tests.scans import small_abdomen

BURST = 10


def soak(node: Node, folder: Path, stored: list[Path], series: int) -> None:
    typer.echo("series  node MB  worker MB  open files  threads  images MB  database MB")
    for sent in range(BURST, series + 1, BURST):
        for _ in range(BURST):
            storescu(node.port, *write_series(small_abdomen(), folder)).check_returncode()
        wait_for(lambda count=sent: len(stored) >= 2 * (count - BURST))
        if sent % max(series // 5, BURST) == 0:
            wait_for(lambda count=sent: len(stored) == 2 * count)
            time.sleep(6)  # for one sweep of retention
            pids = node.process.pid, node.worker_pid()
            figures = (
                sent,
                *(status_of(pid, "VmRSS") / 1000 for pid in pids),
                sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids),
                status_of(pids[0], "Threads"),
                sum(path.stat().st_size for path in node.data.glob("*/**/*")) / 1e6,
                (node.data / "hilum.sqlite").stat().st_size / 1e6,
            )
            typer.echo("{:6}{:9.0f}{:11.0f}{:12}{:9}{:11.1f}{:13.1f}".format(*figures))


def time_sweeps(node: Node) -> None:
    config, spool = load_config(node.config), Spool(node.data)
    database = open_database(spool.database)

    def search() -> None:
        with database.begin() as session:
            find_jobs(session, None, "77777", None, 50)

    steps = {
        "jobs": Jobs(database, spool, config.route_of, config.peers, None, Event()).run_next,
        "outbox": Outbox(database, spool, "pacs", Sender("HILUM", config.peers["pacs"])).send_due,
        "retention": Retention(database, spool, 7).remove_next,
        "search": search,
    }
    for name, step in steps.items():
        typer.echo(f"{name:<10}{1000 * sorted(repeat(step, number=1, repeat=9))[4]:8.1f} ms")


def main(series: int = 1000, jobs: int = 100_000) -> None:
    with TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        node = Node(folder, port, node="keep_days = 0")
        with stand_in_pacs(folder / "pacs", port) as stored, node.running():
            soak(node, folder / "in", stored, series)
        multiply_study(node.data / "hilum.sqlite", jobs)
        typer.echo(f"With {jobs:,} more jobs on record:")
        time_sweeps(node)


if __name__ == "__main__":
    typer.run(main)
