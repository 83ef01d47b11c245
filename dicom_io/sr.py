"""Findings to a Measurement Report (TID 1500)."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dicom_io.findings import Algorithm, Findings, Segment
from dicom_io.provenance import (
    MANUFACTURER,
    NOTICE,
    concept,
    device_uid,
    in_character_set_of,
    private_scheme,
    series_arguments,
)
from dicom_io.stack import Stack

SERIES_NUMBER = 9002
QUALITATIVE_EVALUATIONS = hd.sr.CodedConcept("C0034375", "UMLS", "Qualitative Evaluations")

Group = (
    hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations
    | hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations
)


def build_sr(findings: Findings, stack: Stack, seg: Dataset, algorithm: Algorithm) -> Dataset:
    observer = hd.sr.ObserverContext(
        codes.DCM.Device,
        hd.sr.DeviceObserverIdentifyingAttributes(
            uid=device_uid(algorithm),
            name=f"{algorithm.name} {algorithm.version}",
            manufacturer_name=MANUFACTURER,
            model_name=algorithm.name,
        ),
    )
    report = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=concept(findings.procedure),
        imaging_measurements=[
            group
            for segment, description in zip(findings.segments, seg.SegmentSequence, strict=True)
            for group in _groups(segment, description, findings, stack, seg, algorithm)
        ],
    )
    report[0].ContentSequence.append(_remarks([*findings.remarks, NOTICE]))
    sr = hd.sr.ComprehensiveSR(
        evidence=[*stack.headers, seg],
        content=report[0],
        is_complete=True,
        coding_schemes=[private_scheme()],
        **series_arguments(f"{findings.title} report", SERIES_NUMBER, algorithm),
    )
    return in_character_set_of(stack, sr)


def read_measurements(path: Path) -> dict[str, list[tuple[float, str]]]:
    """The values and units in a report of ours, by segment."""
    report = cast(hd.sr.MeasurementReport, hd.sr.srread(path).content)
    return {
        str(group.tracking_identifier): [(m.value, m.unit.value) for m in group.get_measurements()]
        for group in report.get_volumetric_roi_measurement_groups()
    }


def _groups(
    segment: Segment,
    description: Dataset,
    findings: Findings,
    stack: Stack,
    seg: Dataset,
    algorithm: Algorithm,
) -> Iterator[Group]:
    """The segment's figures, then its point: a group may hold a segment or a point, not both.

    The Tracking UID that they share with the SEG says that all three are one thing.
    """
    if segment.point_lps_mm is None:
        return
    identity: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(description.TrackingUID, segment.name),
        "finding_type": concept(segment.code),
    }
    yield hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        referenced_segment=hd.sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            description.SegmentNumber,
            source_series=hd.sr.SourceSeriesForSegmentation(stack.headers[0].SeriesInstanceUID),
        ),
        finding_sites=[hd.sr.FindingSite(concept(findings.site))],
        algorithm_id=hd.sr.AlgorithmIdentification(algorithm.name, algorithm.version),
        measurements=[
            hd.sr.Measurement(concept(measure.name), measure.value, concept(measure.unit))
            for measure in segment.measurements
        ],
        **identity,
    )
    yield hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        referenced_region=_point(segment.point_lps_mm, stack), **identity
    )


def _point(lps_mm: Sequence[float], stack: Stack) -> hd.sr.ImageRegion:
    index, row, column = stack.grid.to_index(lps_mm)
    source = hd.sr.SourceImageForRegion.from_source_image(stack.headers[round(index)])
    # SCOORD counts from the first pixel's corner, not its centre, and gives the column first.
    return hd.sr.ImageRegion(hd.sr.GraphicTypeValues.POINT, np.array([[column, row]]) + 0.5, source)


def _remarks(texts: Sequence[str]) -> hd.sr.ContainerContentItem:
    contains = hd.sr.RelationshipTypeValues.CONTAINS
    container = hd.sr.ContainerContentItem(QUALITATIVE_EVALUATIONS, relationship_type=contains)
    container.ContentSequence = hd.sr.ContentSequence(
        [hd.sr.TextContentItem(codes.DCM.Comment, text, contains) for text in texts]
    )
    return container
