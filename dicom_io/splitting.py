"""A series into its stacks: one for each orientation, phase or echo."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dicom_io.errors import Refusal
from dicom_io.files import damaged
from dicom_io.frames import Frame
from dicom_io.phases import by_phase
from dicom_io.stack import COSINE_TOLERANCE, PIXEL_SPACING_TOLERANCE_MM, numbers

SHARED_BY_ALL_SLICES = {
    "PatientID": "patient",
    "PatientName": "patient",
    "StudyInstanceUID": "study",
}
MOST_STACKS = 100


def split_series(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The largest first. Slices at one position are never put in one stack."""
    _check(frames)
    frames = list({(frame.text("SOPInstanceUID"), frame.index): frame for frame in frames}.values())
    stacks = [stack for alike in _by_geometry(frames) for stack in by_phase(alike)]
    return sorted(stacks, key=len, reverse=True)


def _check(frames: Sequence[Frame]) -> None:
    for header in {id(frame.header): frame.header for frame in frames}.values():
        if not all(key in header for key in ("SOPClassUID", "PixelData", "Rows", "Columns")):
            raise damaged(header.filename)
        if header.get("SamplesPerPixel") != 1:
            raise Refusal("The images are in colour. Send the scanner's own grey slices.")
    if any(frame.index is None and (frame.number("NumberOfFrames") or 1) > 1 for frame in frames):
        raise Refusal(
            "A multi-frame image gives no position for each frame. Send the source slices."
        )
    for keyword, meaning in SHARED_BY_ALL_SLICES.items():
        if len({frame.text(keyword) for frame in frames}) > 1:
            raise Refusal(f"The series has more than one {meaning}. Correct it, and send it again.")
    if not frames[0].get("StudyInstanceUID"):
        raise Refusal("The series has no Study Instance UID, so results could not be filed.")
    firsts = [frame for frame in frames if frame.index == 0 and frame.get("ConcatenationUID")]
    for uid, count in Counter(frame.text("ConcatenationUID") for frame in firsts).items():
        totals = (
            f.number("InConcatenationTotalNumber")
            for f in firsts
            if f.text("ConcatenationUID") == uid
        )
        if count < (next(totals) or 0):
            raise Refusal("A part of the multi-frame image is missing. Send the series again.")


def _by_geometry(frames: Sequence[Frame]) -> Iterator[list[Frame]]:
    geometry = np.column_stack(
        [
            numbers(frames, "ImageOrientationPatient", 6) / COSINE_TOLERANCE,
            numbers(frames, "PixelSpacing", 2) / PIXEL_SPACING_TOLERANCE_MM,
        ]
    )
    exact = np.array(
        [hash((f.get("Rows"), f.get("Columns"), f.text("FrameOfReferenceUID"))) for f in frames]
    )
    left = np.ones(len(frames), bool)
    for _ in range(MOST_STACKS):
        first = left.argmax()
        alike = (
            left & (exact == exact[first]) & (np.abs(geometry - geometry[first]) <= 1).all(axis=1)
        )
        yield [frames[index] for index in np.flatnonzero(alike).tolist()]
        left &= ~alike
        if not left.any():
            return
    raise Refusal(
        "The slices differ in orientation or size. Send one reconstruction in each series."
    )
