"""When a liver result would mislead. docs/liver.md says where the limits come from."""

import numpy as np

from dicom_io.errors import Refusal
from dicom_io.volume import Grid, Volume
from pipelines.runtime.resampling import Field

NO_LIVER = "No liver was found. Send a CT of the abdomen."
MAX_STEP_MM = 8.0
MAX_EXTENT_MM = 2500
MAX_WIDTH_MM = 1000
TRACE_ML = 100
PLAUSIBLE_ML = (400, 8000)
MIN_CONFIDENCE = 0.83
MIN_SEGMENTS = 6
# The dome is flat, so a wide cut there loses as little liver as a narrow one at the tip.
MAX_CUT_CM2 = {"top": 100, "bottom": 45, "side": 40}
NOTED_CUT_CM2 = 3
# The network sees nothing beyond the scan, and its labels fade just short of the edge.
EDGE_MM = 5
OUTSIDE_THE_FIELD_HU = -990


def check_grid(grid: Grid) -> None:
    if grid.spacing_mm.max() > MAX_STEP_MM:
        raise Refusal(
            f"The voxels are {grid.spacing_mm.max():.3g} mm apart. "
            f"Send a reconstruction of {MAX_STEP_MM:g} mm or finer."
        )
    extent_mm = np.ptp(grid.corners_mm, axis=0)
    if extent_mm.max() > MAX_EXTENT_MM or np.median(extent_mm) > MAX_WIDTH_MM:
        size = " x ".join(f"{side:.0f}" for side in extent_mm)
        raise Refusal(f"The scan measures {size} mm, which no CT does. Check its geometry.")


def check_found(probabilities: Field) -> None:
    if (probabilities.values[0] < 0.5).sum() * probabilities.grid.voxel_ml < TRACE_ML:
        raise Refusal(NO_LIVER)


def check_whole(labels: Volume, scan: Volume) -> list[str]:
    """Refuse a liver that the scan cuts through. Returns warnings, for one that it grazes."""
    warnings = []
    for edge, area_cm2 in _cut_areas_cm2(labels, scan).items():
        if area_cm2 > MAX_CUT_CM2[edge]:
            raise Refusal(
                f"The {edge} of the scan cuts through the liver, over {area_cm2:.0f} cm2. "
                "Send a series that covers the whole liver."
            )
        if area_cm2 > NOTED_CUT_CM2:
            warnings.append(f"The liver reaches the {edge} of the scan, so volumes may be low.")
    return warnings


def check_plausible(probabilities: Field, volumes_ml: list[float]) -> None:
    advice = "Check the patient's orientation, and whether the anatomy is unusual or operated on."
    smallest, largest = PLAUSIBLE_ML
    if not smallest <= sum(volumes_ml) <= largest:
        raise Refusal(f"What was found measures {sum(volumes_ml):.0f} ml: no whole liver. {advice}")
    if (found := np.count_nonzero(volumes_ml)) < MIN_SEGMENTS:
        raise Refusal(f"Only {found} of the eight segments were found. {advice}")
    if (sure := confidence(probabilities)) < MIN_CONFIDENCE:
        raise Refusal(
            f"The model is unsure of the segments ({sure:.2f}, under {MIN_CONFIDENCE}). {advice}"
        )


def confidence(probabilities: Field) -> float:
    """The probability of the best segment, averaged over the liver."""
    return float(probabilities.values[1:].amax(dim=0)[probabilities.values[0] < 0.5].mean())


def _cut_areas_cm2(labels: Volume, scan: Volume) -> dict[str, float]:
    """The area of liver that lies on the edges of the scan, however the scan is turned."""
    areas = dict.fromkeys(MAX_CUT_CM2, 0.0)
    grid = labels.grid
    for axis, spacing_mm in enumerate(grid.spacing_mm):
        planes = np.moveaxis(labels.voxels, axis, 0)
        depth = max(round(EDGE_MM / spacing_mm), 1)
        for outermost, outward in ((planes[:depth], -1), (planes[-depth:], 1)):
            rise = outward * grid.affine[2, axis] / spacing_mm
            edge = "side" if abs(rise) < 0.7 else "top" if rise > 0 else "bottom"
            widest = np.count_nonzero(outermost, axis=(1, 2)).max()
            areas[edge] += widest * grid.voxel_ml / (spacing_mm / 10)
    areas["side"] = max(areas["side"], _cut_by_circle_cm2(labels, scan))
    return areas


def _cut_by_circle_cm2(labels: Volume, scan: Volume) -> float:
    """Most scanners reconstruct a circle, and fill the corners of the image with air."""
    size = np.array(labels.grid.shape[1:])
    step_mm, pixel_mm = labels.grid.spacing_mm[0], labels.grid.spacing_mm[1:]
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    directions = np.stack([np.sin(angles), np.cos(angles)], axis=1)

    def ring(volume: Volume, beyond_mm: float) -> np.ndarray:
        indices = (size - 1) / 2 + directions * (size / 2 + beyond_mm / pixel_mm)
        rows, columns = np.clip(indices.round(), 0, size - 1).astype(int).T
        return volume.voxels[:, rows, columns]

    cut = (ring(labels, -EDGE_MM) > 0) & (ring(scan, 3) < OUTSIDE_THE_FIELD_HU)
    return float(cut.mean(axis=1).sum() * np.pi * (size * pixel_mm).mean() * step_mm / 100)
