"""What Hilum is timed beside: the papers' networks in plain torch, and dcm2niix with dcmqi."""

import math
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from dicom_io.nifti import write_nifti
from dicom_io.pixels import read_volume
from dicom_io.seg import build_seg
from dicom_io.series import acquisition_of, read_stacks
from dicom_io.source import Source
from pipelines.liver.vnet import VNet
from pipelines.processor import Processor
from pipelines.willis.paper.network import PlainUNet
from tests.programs import call, program, seg_by_dcmqi

SAMPLES = 8
# In a virtual machine, memory that was freed a moment ago is much quicker to fill than the rest.
SETTLE_SECONDS = 4


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def papers_seconds(pipeline: str, shape: tuple[int, ...]) -> float:
    """The network alone, on every slice, or on every tile without overlap."""
    pieces = shape[0] if pipeline == "liver" else math.prod(-(-size // 64) for size in shape)
    return pieces * _seconds_a_piece(pipeline)


@cache
def _seconds_a_piece(pipeline: str) -> float:
    """Each piece takes as long as another, whatever the weights: the median of a few will do."""
    if pipeline == "liver":
        network, piece = VNet([16, 32, 64, 128, 256], 9).eval(), torch.rand(1, 5, 512, 512)
    else:
        network, piece = PlainUNet([32, 64, 128, 256]).eval(), torch.rand(1, 1, 64, 64, 64)
    with torch.inference_mode():
        return sorted(seconds_of(lambda: network(piece)) for _ in range(SAMPLES))[SAMPLES // 2]


def conversions(folder: Path, processor: Processor, scratch: Path) -> tuple[float, float]:
    """Files to a volume, plus labels to a SEG: the seconds of Hilum, and of the two tools."""
    start = time.perf_counter()
    (stack,) = read_stacks(sorted(folder.iterdir()))
    volume = read_volume(stack)
    ours = time.perf_counter() - start
    findings = processor.analyse_here(volume, acquisition_of(stack))
    ours += seconds_of(
        lambda: build_seg(findings, Source(stack), processor.algorithm).save_as(
            scratch / "ours.dcm"
        )
    )
    write_nifti(findings.labels, scratch / "labels.nii")
    codes = [segment.code for segment in findings.segments]
    convert = (
        program("dcm2niix"),
        "-z",
        "n",
        "-b",
        "n",
        "-w",
        1,
        "-f",
        "volume",
        "-o",
        scratch,
        folder,
    )
    theirs = seconds_of(lambda: call(*convert, check=True))
    theirs += seconds_of(
        lambda: seg_by_dcmqi(scratch / "labels.nii", codes, folder, scratch / "theirs.dcm")
    )
    return ours, theirs
