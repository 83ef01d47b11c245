"""The time of each stage of a job, through `hilum serve` and `hilum run`.

Each scan is a phantom, or a real one resampled to each size. DCMTK's storescu sends it, and
Orthanc is both the PACS and the peer for receiving.
"""

import json
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer
from scipy import ndimage

from dicom_io.nifti import read_nifti
from dicom_io.synthetic import CT, TOF, write_series
from dicom_io.volume import Grid, Volume
from pipelines.catalogue import pipeline_names
from pipelines.liver.phantom import abdomen
from pipelines.willis.phantom import head
from tests.programs import HILUM, Node, Orthanc, call, status_of, storescu, wait_for
from tests.scans import read, series_in

QUIET_SECONDS = 1
TAKES = 'takes = ["seg", "sr", "images"]'
TOF_SHAPES = [(120, 256, 256), (252, 475, 445)]


def resized(scan: Volume, slices: int) -> Volume:
    shape = (slices, 512, 512)
    voxels = torch.nn.functional.interpolate(
        torch.tensor(scan.voxels).float()[None, None], shape, mode="trilinear"
    )
    return Volume(
        voxels[0, 0].short().numpy(), scan.grid.coarsened(scan.grid.shape / np.array(shape)).affine
    )


def in_tissue(scan: Volume, shape: tuple[int, int, int]) -> Volume:
    """At 0.4 mm, in a noisy background: one that has been set to zero is quicker than any real."""
    grid = Grid.axial(scan.grid.corners_mm.mean(axis=0), shape, 0.4)
    matrix = np.linalg.inv(scan.affine) @ grid.affine
    voxels = ndimage.affine_transform(scan.voxels, matrix, 0, shape, np.float32, order=1)
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return Volume(np.maximum(voxels / voxels.max(), 0.17) * 800 + 20 * noise, grid.affine)


def seconds_to_send(port: int, called: str, folder: Path) -> float:
    start = time.perf_counter()
    storescu(port, folder, called=called).check_returncode()
    return time.perf_counter() - start


def peak_gb(pid: int) -> float:
    return status_of(pid, "VmHWM") / 2**20


def measure(slices: int, folder: Path, node: Node, orthanc: Orthanc) -> dict[str, float]:
    jobs_before = len(node.rows("jobs"))
    figures = {
        "receive, Orthanc (slices/s)": slices / seconds_to_send(orthanc.port, "PACS", folder / "in")
    }
    figures["receive, Hilum (slices/s)"] = slices / seconds_to_send(
        node.port, "HILUM", folder / "in"
    )
    sent_at = time.time()
    wait_for(lambda: len(node.finished_jobs()) == jobs_before + len(pipeline_names()))
    (job,) = (job for job in node.finished_jobs()[jobs_before:] if job["status"] != "skipped")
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
    ct: Annotated[Path | None, typer.Option(help="A folder with one liver CT.")] = None,
    tof: Annotated[Path | None, typer.Option(help="A TOF as a NIfTI file.")] = None,
    slices: Annotated[str, typer.Option(help="The sizes of CT to try.")] = "60,300",
    repeats: int = 3,
) -> None:
    abdominal = read(max(series_in(ct).values(), key=len))[1] if ct else abdomen()
    angiogram = read_nifti(tof) if tof else head()
    scans = {f"CT {n}": (partial(resized, abdominal, int(n)), CT) for n in slices.split(",")}
    for shape in TOF_SHAPES:
        scans[f"TOF {shape[0]}"] = (partial(in_tissue, angiogram, shape), TOF)
    columns = {}
    for title, (make, kind) in scans.items():
        scan, runs = make(), []
        with (
            TemporaryDirectory() as scratch,
            Orthanc(Path(scratch) / "orthanc").running() as orthanc,
            Node(
                Path(scratch), orthanc.port, QUIET_SECONDS, pipeline_names(), peer=TAKES
            ).running() as node,
        ):
            for repeat in range(repeats):
                typer.echo(f"{title}, run {repeat + 1} of {repeats}", err=True)
                count = len(write_series(scan, Path(scratch) / "in", kind))
                runs.append(measure(count, Path(scratch), node, orthanc))
        columns[title] = {name: median(run[name] for run in runs) for name in runs[0]}
    title = f"{'Real' if ct else 'Synthetic'} CT, {'real' if tof else 'synthetic'} TOF"
    typer.echo(f"{title:<38}" + "".join(f"{title:>9}" for title in columns))
    for name in runs[0]:
        typer.echo(f"{name:<38}" + "".join(f"{column[name]:9.2f}" for column in columns.values()))


if __name__ == "__main__":
    typer.run(main)
