"""Slices put in order on one regular grid, or the reason why they cannot be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from dicom_io.errors import Refusal
from dicom_io.files import damaged
from dicom_io.volume import Array, Grid

COSINE_TOLERANCE = 2e-3
PIXEL_SPACING_TOLERANCE_MM = 1e-3
SAME_POSITION_MM = 0.01
# Rounded positions pass. A slice further from its place than this share of a step does not.
POSITION_TOLERANCE_STEPS = 0.2
GAP_STEPS = 1.5

SHARED_BY_ALL_SLICES = {
    "PatientID": "patient",
    "PatientName": "patient",
    "StudyInstanceUID": "study",
    "FrameOfReferenceUID": "frame of reference",
    "Rows": "image size",
    "Columns": "image size",
}


@dataclass(frozen=True, eq=False)
class Stack:
    """`headers[n]` is slice n of `grid`."""

    headers: Sequence[Dataset]
    grid: Grid


def stack_slices(headers: Sequence[Dataset]) -> Stack:
    """Positions decide order and spacing. Slice numbers and stated thickness are not trusted."""
    if not headers:
        raise Refusal("The series has no slices. Send it again.")
    _check_images(headers)
    headers = list({header.SOPInstanceUID: header for header in headers}.values())
    if len(headers) < 2:
        raise Refusal("The series has one slice. Send the whole series.")
    cosines = _common(headers, "ImageOrientationPatient", 6, COSINE_TOLERANCE, "orientation")
    spacing_mm = _common(headers, "PixelSpacing", 2, PIXEL_SPACING_TOLERANCE_MM, "pixel spacing")
    along_row, along_column = axes = cosines.reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=10 * COSINE_TOLERANCE):
        raise Refusal("The image orientation is not two perpendicular unit vectors.")
    if spacing_mm.min() <= 0:
        raise Refusal(f"The pixel spacing should be positive, and is {spacing_mm.tolist()} mm.")

    normal = np.cross(along_row, along_column)
    positions_mm = _numbers(headers, "ImagePositionPatient", 3)
    order = np.argsort(positions_mm @ normal)
    positions_mm = positions_mm[order]
    affine = np.eye(4)
    affine[:3, 0] = _step_mm(positions_mm, normal)
    # Pixel Spacing gives the distance between rows first, which is a step along a column.
    affine[:3, 1] = along_column * spacing_mm[0]
    affine[:3, 2] = along_row * spacing_mm[1]
    affine[:3, 3] = positions_mm[0]
    shape = (len(headers), headers[0].Rows, headers[0].Columns)
    return Stack([headers[index] for index in order], Grid(shape, affine))


def _check_images(headers: Sequence[Dataset]) -> None:
    for header in headers:
        if not all(
            keyword in header for keyword in ("SOPClassUID", "PixelData", "Rows", "Columns")
        ):
            raise damaged(header.filename)
        if header.get("NumberOfFrames") not in (None, "", 1):
            raise Refusal("Multi-frame images are not read. Send one image for each slice.")
        if header.get("SamplesPerPixel") != 1:
            raise Refusal("The images are in colour. Send the scanner's own grey slices.")
    for keyword, meaning in SHARED_BY_ALL_SLICES.items():
        if len({str(header.get(keyword) or "") for header in headers}) > 1:
            raise Refusal(f"The series has more than one {meaning}. Correct it, and send it again.")
    if not headers[0].get("StudyInstanceUID"):
        raise Refusal("The series has no Study Instance UID, so results could not be filed.")


def _numbers(headers: Sequence[Dataset], keyword: str, count: int) -> Array:
    """(slices, count)."""
    try:
        values = np.array([list(header[keyword].value) for header in headers], float)
    except (KeyError, TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (len(headers), count) or not np.isfinite(values).all():
        raise Refusal(f"A slice has no valid {keyword}, so its place in the patient is unknown.")
    return values


def _common(
    headers: Sequence[Dataset], keyword: str, count: int, tolerance: float, meaning: str
) -> Array:
    values = _numbers(headers, keyword, count)
    if np.ptp(values, axis=0).max() > tolerance:
        raise Refusal(f"The slices differ in {meaning}. Send one reconstruction in each series.")
    return np.median(values, axis=0)


def _step_mm(positions_mm: Array, normal: Array) -> Array:
    """The vector from each slice to the next. From a tilted gantry, it is not along `normal`."""
    axis = int(np.abs(normal).argmax())

    def between(index: int) -> str:
        low, high = sorted(positions_mm[index : index + 2, axis])
        return f"between {'xyz'[axis]} = {low:g} and {high:g} mm"

    steps_mm = np.diff(positions_mm @ normal)
    if steps_mm.min() < SAME_POSITION_MM:
        raise Refusal(
            f"Several slices lie at {'xyz'[axis]} = {positions_mm[steps_mm.argmin(), axis]:g} mm. "
            "Send each phase as a series of its own."
        )
    usual_mm = np.quantile(steps_mm, 0.5, method="lower")
    if steps_mm.max() > GAP_STEPS * usual_mm:
        raise Refusal(
            f"Slices are missing {between(int(steps_mm.argmax()))}: the usual step is "
            f"{usual_mm:.3g} mm. Send the series again."
        )
    even_mm = np.linspace(positions_mm[0], positions_mm[-1], len(positions_mm))
    errors_mm = np.linalg.norm(positions_mm - even_mm, axis=1)
    if errors_mm.max() > POSITION_TOLERANCE_STEPS * usual_mm:
        raise Refusal(
            f"The slices are not evenly spaced {between(int(errors_mm.argmax()))}. "
            "Send a reconstruction with one slice step."
        )
    step_mm: Array = (positions_mm[-1] - positions_mm[0]) / len(steps_mm)
    return step_mm
