"""The time of each stage of a liver job, through `hilum serve` and `hilum run`.

The scan is the phantom, or a real series resampled to each size. DCMTK's storescu sends it, and
Orthanc is both the PACS and the peer for receiving.
"""

import json
import re
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer

from dicom_io.files import find_series
from dicom_io.synthetic import write_ct_series
from dicom_io.volume import Volume
from pipelines.liver.phantom import abdomen
from tests.programs import HILUM, Node, Orthanc, call, storescu, wait_for
from tests.scans import read

QUIET_SECONDS = 1


def resized(scan: Volume, slices: int) -> Volume:
    shape = (slices, 512, 512)
    voxels = torch.nn.functional.interpolate(
        torch.tensor(scan.voxels).float()[None, None], shape, mode="trilinear"
    )
    return Volume(
        voxels[0, 0].short().numpy(), scan.grid.coarsened(scan.grid.shape / np.array(shape)).affine
    )


def seconds_to_send(port: int, called: str, folder: Path) -> float:
    start = time.perf_counter()
    storescu(port, folder, called=called).check_returncode()
    return time.perf_counter() - start


def peak_gb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 2**20


def measure(scan: Volume, folder: Path, node: Node, orthanc: Orthanc) -> dict[str, float]:
    slices = len(write_ct_series(scan, folder / "in"))
    jobs_before = len(node.rows("jobs"))
    figures = {
        "receive, Orthanc (slices/s)": slices / seconds_to_send(orthanc.port, "PACS", folder / "in")
    }
    figures["receive, Hilum (slices/s)"] = slices / seconds_to_send(
        node.port, "HILUM", folder / "in"
    )
    sent_at = time.time()
    (job,) = wait_for(lambda: node.finished_jobs()[jobs_before:])
    assert job["status"] == "done", job["reason"]
    wait_for(lambda: all(delivery["stored_at"] for delivery in node.rows("deliveries")))
    stored_at = node.rows("deliveries")[-1]["stored_at"]
    figures |= {f"{stage} (s)": value for stage, value in json.loads(job["stage_seconds"]).items()}
    figures["deliver (s)"] = stored_at - job["finished_at"]
    figures["last slice to stored, less quiet (s)"] = stored_at - sent_at - QUIET_SECONDS
    figures["peak memory, node + worker (GB)"] = peak_gb(node.process.pid) + peak_gb(
        node.worker_pid()
    )
    start = time.perf_counter()
    call(HILUM, "run", folder / "in", "--out", folder / "out", check=True)
    figures["hilum run, from cold (s)"] = time.perf_counter() - start
    return figures


def main(
    series: Annotated[Path | None, typer.Option(help="A folder with one liver CT.")] = None,
    slices: Annotated[str, typer.Option(help="The sizes to try.")] = "60,300",
    repeats: int = 3,
) -> None:
    source = read(max(find_series(series).values(), key=len))[1] if series else abdomen()
    columns = {}
    for size in map(int, slices.split(",")):
        scan, runs = resized(source, size), []
        with (
            TemporaryDirectory() as scratch,
            Orthanc(Path(scratch) / "orthanc").running() as orthanc,
            Node(Path(scratch), orthanc.port, QUIET_SECONDS).running() as node,
        ):
            for repeat in range(repeats):
                typer.echo(f"{size} slices, run {repeat + 1} of {repeats}", err=True)
                runs.append(measure(scan, Path(scratch), node, orthanc))
        columns[size] = {name: median(run[name] for run in runs) for name in runs[0]}
    title = f"{'Real' if series else 'Synthetic'} slices of 512 x 512"
    typer.echo(f"{title:<38}" + "".join(f"{size:>9}" for size in columns))
    for name in runs[0]:
        typer.echo(f"{name:<38}" + "".join(f"{column[name]:9.2f}" for column in columns.values()))


if __name__ == "__main__":
    typer.run(main)
