"""A series into its stacks: one for each orientation, phase or echo."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dicom_io.errors import Refusal
from dicom_io.files import damaged
from dicom_io.frames import Frame
from dicom_io.pixels import stored_values
from dicom_io.stack import COSINE_TOLERANCE, PIXEL_SPACING_TOLERANCE_MM, SAME_POSITION_MM, numbers
from dicom_io.volume import Array

SHARED_BY_ALL_SLICES = {
    "PatientID": "patient",
    "PatientName": "patient",
    "StudyInstanceUID": "study",
}
# These may change within one stack, so they part slices only where positions repeat.
PHASE_KEYWORDS = (
    ("FrameType", "ImageType"),
    ("RescaleType",),
    ("EffectiveEchoTime", "EchoTime"),
    ("EchoNumbers",),
    ("TemporalPositionIndex", "TemporalPositionIdentifier"),
    ("StackID",),
    ("FrameAcquisitionNumber", "AcquisitionNumber"),
)
MOST_STACKS = 100


def split_series(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The largest first. Slices at one position are never put in one stack."""
    _check(frames)
    frames = list({(frame.text("SOPInstanceUID"), frame.index): frame for frame in frames}.values())
    stacks = [stack for alike in _by_geometry(frames) for stack in _by_phase(alike, PHASE_KEYWORDS)]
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


def _by_phase(frames: list[Frame], keywords: Sequence[tuple[str, ...]]) -> Iterator[list[Frame]]:
    places = _places(frames)
    repeats = len(frames) - len(set(places))
    if not repeats:
        yield frames
    elif not keywords:
        yield from _by_turn(frames, places)
    else:
        parts = defaultdict(list)
        for frame, place in zip(frames, places, strict=True):
            parts[frame.text(*keywords[0])].append((frame, place))
        left = sum(len(part) - len({place for _, place in part}) for part in parts.values())
        # A value that changes along the stack, and parts none of the repeats, is no phase.
        for part in (
            [[f for f, _ in part] for part in parts.values()] if left < repeats else [frames]
        ):
            yield from _by_phase(part, keywords[1:])


def _by_turn(frames: list[Frame], places: Array) -> Iterator[list[Frame]]:
    """A copy of a slice is dropped. Of the rest, the first at each place make the first stack."""
    at = defaultdict(list)
    for frame, place in zip(frames, places, strict=True):
        at[place].append(frame)
    stacks = defaultdict(list)
    for here in at.values():
        here.sort(key=_when)
        if len(here) > 1:
            here[:] = {stored_values(frame).tobytes(): frame for frame in here}.values()
            if len(set(map(_when, here))) < len(here):
                raise Refusal(
                    "Different slices lie at one position, and nothing tells which belong "
                    "together. Send each phase as a series of its own."
                )
        for turn, frame in enumerate(here):
            stacks[turn].append(frame)
    yield from stacks.values()


def _when(frame: Frame) -> tuple[str, float, int]:
    time = frame.text("FrameAcquisitionDateTime", "AcquisitionTime")
    return time, frame.number("InstanceNumber") or 0, frame.index or 0


def _places(frames: list[Frame]) -> Array:
    """A number for each frame, the same for frames at one position."""
    cosines = numbers(frames[:1], "ImageOrientationPatient", 6)[0]
    heights_mm = numbers(frames, "ImagePositionPatient", 3) @ np.cross(cosines[:3], cosines[3:])
    order = np.argsort(heights_mm)
    places = np.empty(len(frames), int)
    places[order] = np.cumsum(np.diff(heights_mm[order], prepend=-np.inf) >= SAME_POSITION_MM)
    return places
