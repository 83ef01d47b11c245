"""Labels to a binary DICOM Segmentation on the source grid, and back."""

from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import dcmread
from pydicom.pixels import iter_pixels
from pydicom.sr.codedict import codes

from dicom_io.findings import Algorithm, Findings
from dicom_io.provenance import NOTICE, concept, series_arguments
from dicom_io.stack import Stack
from dicom_io.volume import Volume

SERIES_NUMBER = 9001


def build_seg(
    findings: Findings, stack: Stack, algorithm: Algorithm, *, keep_empty_frames: bool = False
) -> hd.seg.Segmentation:
    identification = hd.AlgorithmIdentificationSequence(
        algorithm.name, codes.cid7162.ArtificialIntelligence, algorithm.version
    )
    descriptions = [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=segment.name,
            segmented_property_category=codes.SCT.AnatomicalStructure,
            segmented_property_type=concept(segment.code),
            algorithm_type=hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm_identification=identification,
            tracking_uid=hd.UID(),
            tracking_id=segment.name,
            anatomic_regions=[concept(findings.site)],
            display_color=hd.color.CIELabColor.from_rgb(*segment.colour_rgb),
        )
        for number, segment in enumerate(findings.segments, start=1)
    ]
    seg = hd.seg.Segmentation(
        source_images=stack.headers,
        pixel_array=findings.labels.voxels,
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=descriptions,
        pixel_measures=_pixel_measures(stack),
        omit_empty_frames=not keep_empty_frames,
        content_label="HILUM",
        content_description=NOTICE,
        **series_arguments(findings.title, SERIES_NUMBER, algorithm),
    )
    return seg


def read_seg(path: Path, stack: Stack) -> tuple[Volume, list[tuple[str, tuple[int, int, int]]]]:
    """A SEG that lies on `stack`: its labels, and the name and colour of each segment."""
    seg = dcmread(path)
    labels = np.zeros(stack.grid.shape, np.uint8)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, iter_pixels(seg), strict=True):
        index = stack.grid.to_index(frame.PlanePositionSequence[0].ImagePositionPatient)
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        labels[round(index[0])][pixels > 0] = number
    legend = [
        (
            segment.SegmentLabel,
            hd.color.CIELabColor.from_dicom_value(segment.RecommendedDisplayCIELabValue).to_rgb(
                clip=True
            ),
        )
        for segment in seg.SegmentSequence
    ]
    return Volume(labels, stack.grid.affine), legend


def _pixel_measures(stack: Stack) -> hd.PixelMeasuresSequence:
    """Readers space a SEG's frames by these, so they come from the positions, not the headers."""
    _, row_mm, column_mm = stack.grid.spacing_mm
    step_mm = round(stack.grid.voxel_ml * 1000 / (row_mm * column_mm), 6)
    return hd.PixelMeasuresSequence(stack.headers[0].PixelSpacing, step_mm, step_mm)
