"""Labels to a binary DICOM Segmentation on the source grid, and back."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import highdicom as hd
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.sr.codedict import codes

from dicom_io.findings import Algorithm, Findings
from dicom_io.provenance import NOTICE, concept, series_arguments
from dicom_io.series import read_stacks
from dicom_io.source import Source
from dicom_io.stack import Stack
from dicom_io.volume import Volume

SERIES_NUMBER = 9001


def build_seg(
    findings: Findings, source: Source, algorithm: Algorithm, *, keep_empty_frames: bool = False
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
        source_images=source.slices,
        pixel_array=source.stack.on_frames(findings.labels.voxels),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=descriptions,
        omit_empty_frames=not keep_empty_frames,
        content_label="HILUM",
        content_description=NOTICE,
        **series_arguments(findings.title, SERIES_NUMBER, algorithm),
    )
    return source.finish(seg)


class Segmented(NamedTuple):
    stack: Stack
    labels: Volume  # on the stack's grid
    legend: list[tuple[str, tuple[int, int, int]]]  # each segment's name and colour


def read_seg(path: Path, source: Sequence[Path]) -> Segmented:
    """A SEG of ours, with the stack that it lies on among the files `source`."""
    seg = dcmread(path)
    named = (
        seg.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0].SourceImageSequence[0]
    )
    key = (named.ReferencedSOPInstanceUID, named.get("ReferencedFrameNumber", 1) - 1)
    stack = next(
        stack
        for stack in read_stacks(source)
        if any((f.header.SOPInstanceUID, f.index or 0) == key for f in stack.frames)
    )
    labels = np.zeros((len(stack.frames), seg.Rows, seg.Columns), np.uint8)
    # pydicom cannot take single frames from bits that do not end on a byte.
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        frame.update(seg.SharedFunctionalGroupsSequence[0])
        index = stack.grid.to_index(frame.PlanePositionSequence[0].ImagePositionPatient)
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        labels[stack.nearest_frames(index[0])][pixels > 0] = number
    legend = [
        (
            segment.SegmentLabel,
            hd.color.CIELabColor.from_dicom_value(segment.RecommendedDisplayCIELabValue).to_rgb(
                clip=True
            ),
        )
        for segment in seg.SegmentSequence
    ]
    on_grid = labels[stack.nearest_frames(np.arange(stack.grid.shape[0]))]
    return Segmented(stack, Volume(on_grid, stack.grid.affine), legend)
