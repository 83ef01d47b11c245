"""`make bench`: each row beside its peer, in one run. docs/speed.md has the method."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Annotated

import typer

from benchmarks.peers import SETTLE_SECONDS, conversions, papers_seconds, seconds_of
from benchmarks.scans import Scan, scans_from
from benchmarks.training_step import step_seconds
from benchmarks.transfers import transfers
from dicom_io.files import silence_libraries
from dicom_io.provenance import load_standard_tables
from dicom_io.synthetic import write_series
from node.resources import kept_for_good
from pipelines.catalogue import pipeline_names
from pipelines.processor import Processor
from tests.programs import HILUM, Node, Orthanc, call, program, status_of, storescu, wait_for
from tests.variants import enhanced_parts

QUIET_SECONDS = 1
TAKES = 'takes = ["seg", "sr", "images"]'
STUDIES_IN_A_ROW = 6
TO_STORED, RATE = "last slice to stored (s)", "{}, senders: {} (slices/s)"
# Each ratio, with the rows that it divides.
RATIOS = {
    "times as fast as the paper's network": ("the paper's network (s)", TO_STORED),
    **{
        f"times as fast as Orthanc, senders: {n}": (
            RATE.format("Hilum", n),
            RATE.format("Orthanc", n),
        )
        for n in (1, 8)
    },
    "times as fast as dcm2niix + dcmqi": ("dcm2niix + dcmqi (s)", "volume + SEG (s)"),
}

Figures = dict[str, float]


class Bench:
    """One scan, a warm node, and an Orthanc that is both its PACS and its peer."""

    def __init__(self, scan: Scan, folder: Path, stack: ExitStack, workers: int | None) -> None:
        self.scan, self.folder, self.volume = scan, folder, scan.make()
        self.orthanc = stack.enter_context(Orthanc(folder / "orthanc").running())
        settings = f"workers = {workers}" if workers else ""
        self.node = Node(
            folder, self.orthanc.port, QUIET_SECONDS, pipeline_names(), settings, TAKES
        )
        self.start_up_seconds = seconds_of(lambda: stack.enter_context(self.node.running()))
        with kept_for_good():  # as in a worker
            self.processor, self.studies = Processor(scan.pipeline), 0

    def targets(self, hilum_first: bool) -> Figures:
        figures = {
            "the paper's network (s)": papers_seconds(self.scan.pipeline, self.volume.grid.shape)
        }
        for senders in (8, 1):
            paths = self._new_study()
            for receive in (self._by_orthanc, self._by_hilum)[:: -1 if hilum_first else 1]:
                time.sleep(SETTLE_SECONDS)
                figures |= receive(paths, senders)
        ours, theirs = conversions(paths[0].parent, self.processor, self.folder)
        return figures | {"volume + SEG (s)": ours, "dcm2niix + dcmqi (s)": theirs}

    def the_rest(self) -> Figures:
        figures = {"hilum serve, to ready (s)": self.start_up_seconds}
        studies = [self._new_study() for _ in range(STUDIES_IN_A_ROW)]
        run = (HILUM, "run", studies[0][0].parent, "--out", self.folder / "out")
        figures["hilum run, from cold (s)"] = seconds_of(partial(call, *run, check=True))
        began_at = time.time()
        _, *later = map(self._send, studies)
        figures["Hilum, during jobs (slices/s)"] = median(later)
        seconds = self._results()[TO_STORED] + self.sent_at - began_at
        figures["studies an hour"] = 3600 * len(studies) / seconds
        paths = self._new_study()
        for path in paths:
            call(program("dcmcjpeg"), path, path, check=True)
        self._send(paths, options=["--propose-lossless"])
        figures["to stored, JPEG Lossless (s)"] = self._results()[TO_STORED]
        self._send(enhanced_parts(self._new_study(), 1), options=["--required"])
        figures["to stored, one enhanced file (s)"] = self._results()[TO_STORED]
        peak_kib = status_of(self.node.worker_pid(), "VmHWM")
        figures["peak memory of a worker (GB)"] = peak_kib * 1024e-9
        return figures | transfers(self.folder / "web", self.scan.pipeline, self._new_study, 2)

    def _by_orthanc(self, paths: list[Path], senders: int) -> Figures:
        return {RATE.format("Orthanc", senders): _rate(self.orthanc.port, "PACS", paths, senders)}

    def _by_hilum(self, paths: list[Path], senders: int) -> Figures:
        return {RATE.format("Hilum", senders): self._send(paths, senders)} | self._results()

    def _new_study(self) -> list[Path]:
        """Nothing is removed or left unwritten, or whoever receives next would pay for that."""
        paths = write_series(self.volume, Path(mkdtemp(dir=self.folder)), self.scan.kind)
        call("sync", "--file-system", self.folder)
        return paths

    def _send(self, paths: list[Path], senders: int = 1, options: list[str] | None = None) -> float:
        rate = _rate(self.node.port, "HILUM", paths, senders, options or [])
        self.sent_at, self.studies = time.time(), self.studies + 1
        return rate

    def _results(self) -> Figures:
        while len(jobs := self.node.finished_jobs()) < self.studies * len(pipeline_names()):
            time.sleep(0.25)  # polling any faster would slow the job
        for job in (own := [job for job in jobs if job["pipeline"] == self.scan.pipeline]):
            assert job["status"] == "done", job["reason"]
        job = own[-1]
        time.sleep(1)
        wait_for(lambda: all(delivery["stored_at"] for delivery in self.node.rows("deliveries")))
        stored_at = max(delivery["stored_at"] for delivery in self.node.rows("deliveries"))
        stages = json.loads(job["stage_seconds"]) | {"deliver": stored_at - job["finished_at"]}
        figures = {f"  {stage} (s)": seconds for stage, seconds in stages.items()}
        return {TO_STORED: stored_at - self.sent_at} | figures


def _rate(port: int, called: str, paths: list[Path], senders: int, options=()) -> float:
    def send(number: int) -> None:
        storescu(port, *paths[number::senders], called=called, options=options).check_returncode()

    with ThreadPoolExecutor(senders) as pool:
        return len(paths) / seconds_of(lambda: list(pool.map(send, range(senders))))


def main(
    ct: Annotated[Path | None, typer.Option(help="A folder with one liver CT.")] = None,
    tof: Annotated[Path | None, typer.Option(help="A TOF as a NIfTI file.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A column, such as 'CT 300'.")] = None,
    repeats: int = 4,
    workers: Annotated[int | None, typer.Option(help="Else what the node chooses.")] = None,
    rest: Annotated[bool, typer.Option(help="Also the rows that have no target.")] = True,
) -> None:
    silence_libraries()
    load_standard_tables()
    columns = {}
    for title, scan in scans_from(ct, tof).items():
        if only and title not in only:
            continue
        typer.echo(title, err=True)
        with ExitStack() as stack:
            bench = Bench(scan, Path(stack.enter_context(TemporaryDirectory())), stack, workers)
            runs = [bench.targets(hilum_first=n % 2 == 1) for n in range(repeats)]
            column = {name: median(run[name] for run in runs) for name in runs[0]}
            column |= {name: column[over] / column[under] for name, (over, under) in RATIOS.items()}
            columns[title] = column | (bench.the_rest() if rest else {})
    title = f"{'Real' if ct else 'Synthetic'} CT, {'real' if tof else 'synthetic'} TOF"
    typer.echo(f"{title:<40}" + "".join(f"{title:>9}" for title in columns))
    for name in next(iter(columns.values())):
        typer.echo(f"{name:<40}" + "".join(f"{column[name]:9.2f}" for column in columns.values()))
    if rest:
        typer.echo(f"A step of the liver's training takes {step_seconds():.2f} s.")


if __name__ == "__main__":
    typer.run(main)
