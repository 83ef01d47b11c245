"""Labels to a binary DICOM Segmentation on the source grid, and back."""

from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes

from dicom_io.findings import Algorithm, Findings
from dicom_io.provenance import NOTICE, concept, in_character_set_of, series_arguments
from dicom_io.stack import Stack
from dicom_io.volume import Volume

SERIES_NUMBER = 9001


def build_seg(
    findings: Findings, stack: Stack, algorithm: Algorithm, *, keep_empty_frames: bool = False
) -> Dataset:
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
        omit_empty_frames=not keep_empty_frames,
        content_label="HILUM",
        content_description=NOTICE,
        **series_arguments(findings.title, SERIES_NUMBER, algorithm),
    )
    return in_character_set_of(stack, seg)


def read_seg(path: Path, stack: Stack) -> tuple[Volume, list[tuple[str, tuple[int, int, int]]]]:
    """A SEG that lies on `stack`: its labels, and the name and colour of each segment."""
    seg = dcmread(path)
    labels = np.zeros(stack.grid.shape, np.uint8)
    # pydicom cannot take single frames from bits that do not end on a byte.
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        frame.update(seg.SharedFunctionalGroupsSequence[0])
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
