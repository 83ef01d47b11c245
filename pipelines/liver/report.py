"""What the liver report says."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from dicom_io.findings import PER_CENT, PRIVATE_SCHEME, Code, Findings, Measurement, Segment, Total
from dicom_io.volume import Volume, bounding_box
from pipelines.liver.anatomy import LIVER, NUMERALS, SEGMENTS
from pipelines.liver.checks import USUAL_CONFIDENCE
from pipelines.liver.choice import TITLE, Phase
from pipelines.liver.sums import DISAGREEMENT, INCLUDED, SUMS, Errors, error_text, summed

PROCEDURE = Code("25045-6", "LN", "CT unspecified body region")
VOLUME = Code("118565006", "SCT", "Volume")
SHARE = Code("LIVERSHARE", PRIVATE_SCHEME, "Share of liver volume")
MILLILITRE = Code("ml", "UCUM", "milliliter")


THICK_MM = 4.0


class Scanned(NamedTuple):
    phase: Phase
    phase_is_stated: bool
    step_mm: float


def segment_volumes_ml(labels: Volume) -> dict[str, float]:
    liver = labels.crop(bounding_box(labels.voxels))
    return {
        numeral: int(np.count_nonzero(liver.voxels == number)) * liver.grid.voxel_ml
        for number, numeral in enumerate(NUMERALS, start=1)
    }


def describe(
    labels: Volume,
    volumes_ml: Mapping[str, float],
    confidence: float,
    warnings: list[str],
    scanned: Scanned,
    errors: Errors,
) -> Findings:
    liver, liver_ml = labels.crop(bounding_box(labels.voxels)), sum(volumes_ml.values())
    segments, figures = [], {}
    for number, couinaud in enumerate(SEGMENTS, start=1):
        exact_ml = volumes_ml[couinaud.numeral]
        volume_ml, share_percent = round(exact_ml, 1), round(100 * exact_ml / liver_ml, 1)
        figures[couinaud.numeral] = {"volume_ml": volume_ml, "share_percent": share_percent}
        segments.append(
            Segment(
                name=f"Segment {couinaud.numeral}",
                code=couinaud.code,
                colour_rgb=couinaud.colour_rgb,
                measurements=[
                    Measurement(name=VOLUME, value=volume_ml, unit=MILLILITRE),
                    Measurement(name=SHARE, value=share_percent, unit=PER_CENT),
                ],
                point_lps_mm=_inner_point(liver, number) if exact_ml else None,
            )
        )
    basis = "as the series states" if scanned.phase_is_stated else "judged from the images"
    sums = {
        name: {
            "segments": SUMS[name].numerals,
            "volume_ml": round(sum_ml),
            "share_percent": round(100 * sum_ml / liver_ml),
            "error": errors.get(name),
        }
        for name, sum_ml in summed(volumes_ml).items()
    }
    return Findings(
        subject=TITLE,
        procedure=PROCEDURE,
        site=LIVER,
        labels=labels,
        segments=segments,
        totals=[_total(SUMS[name].title, its) for name, its in sums.items()],
        warnings=warnings,
        remarks=[
            f"Liver volume {liver_ml:.0f} ml. Volumes include tumours and vessels.",
            f"Confidence {confidence:.2f}. Under {USUAL_CONFIDENCE:.2f}, results are often poor.",
            f"Phase: {scanned.phase}, {basis}. Slices: {scanned.step_mm:.3g} mm apart.",
            *_limits(scanned),
            DISAGREEMENT,
        ],
        summary={
            "liver_volume_ml": round(liver_ml, 1),
            "confidence": round(confidence, 3),
            "segments": figures,
            "sums": sums,
            "phase": scanned.phase,
            "slice_step_mm": round(scanned.step_mm, 2),
            "limits": list(_limits(scanned)),
            "warnings": warnings,
        },
    )


def _total(title: str, figures: Mapping[str, Any]) -> Total:
    return Total(
        name=title,
        measurements=[
            Measurement(name=VOLUME, value=figures["volume_ml"], unit=MILLILITRE),
            Measurement(name=SHARE, value=figures["share_percent"], unit=PER_CENT),
        ],
        remark=f"Segments {', '.join(figures['segments'])}. {INCLUDED} "
        f"The model's error in this share: {error_text(figures['error'])}.",
    )


def _limits(scanned: Scanned) -> Iterator[str]:
    if scanned.phase is not Phase.PORTAL:
        yield "Outside the portal venous phase the veins show less, so borders are less certain."
    if scanned.step_mm > THICK_MM:
        yield "Thick slices make the borders between upper and lower segments coarse."
    yield "The model has seen only simulated resections. It can miss a real one."


def _inner_point(labels: Volume, number: int) -> list[float]:
    """The deepest voxel of the segment's widest slice. A centroid can lie outside a segment."""
    areas = [np.count_nonzero(plane == number) for plane in labels.voxels]
    index = int(np.argmax(areas))
    depth = ndimage.distance_transform_edt(np.pad(labels.voxels[index] == number, 1))[1:-1, 1:-1]
    point: list[float] = labels.grid.to_lps(
        [index, *np.unravel_index(depth.argmax(), depth.shape)]
    ).tolist()
    return point
