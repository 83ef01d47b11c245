"""Findings to a Measurement Report (TID 1500)."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dicom_io.findings import (
    MANUFACTURER,
    Algorithm,
    Findings,
    Landmark,
    Measurement,
    Reference,
    Segment,
    Total,
)
from dicom_io.identity import as_dataset
from dicom_io.provenance import (
    NOTICE,
    concept,
    device_uid,
    private_scheme,
    series_arguments,
)
from dicom_io.source import Source

SERIES_NUMBER = 9002
CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS
QUALITATIVE_EVALUATIONS = hd.sr.CodedConcept("C0034375", "UMLS", "Qualitative Evaluations")
DERIVED_MEASUREMENTS = codes.DCM.DerivedImagingMeasurements

Group = (
    hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations
    | hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations
)


def build_sr(
    findings: Findings,
    source: Source,
    seg: Dataset,
    algorithm: Algorithm,
    replaces: Reference | None = None,
    *,
    flat: bool = False,
) -> Dataset:
    """A `flat` report has no patient coordinates, which some archives refuse."""
    observer = hd.sr.ObserverContext(
        codes.DCM.Device,
        hd.sr.DeviceObserverIdentifyingAttributes(
            uid=device_uid(algorithm),
            name=str(algorithm),
            manufacturer_name=MANUFACTURER,
            model_name=algorithm.name,
        ),
    )
    report = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=concept(findings.procedure),
        imaging_measurements=[
            *(
                group
                for segment, description in zip(findings.segments, seg.SegmentSequence, strict=True)
                for group in _segment_groups(segment, description, source, seg, algorithm)
            ),
            *(
                group
                for mark in findings.landmarks
                for group in _landmark_groups(mark, source, algorithm, flat)
            ),
        ],
    )
    # Ahead of the measurements, so that a warning is read first. TID 1500 allows any order.
    report[0].ContentSequence.insert(-1, _remarks([*findings.warnings, *findings.remarks, NOTICE]))
    if findings.totals:
        # OHIF opens blank if any group among the imaging measurements has no place.
        derived = hd.sr.ContainerContentItem(DERIVED_MEASUREMENTS, relationship_type=CONTAINS)
        derived.ContentSequence = hd.sr.ContentSequence([_total_group(t) for t in findings.totals])
        report[0].ContentSequence.append(derived)
    # After a correction, the earlier report may lie under another patient.
    if replaces and replaces.study != seg.StudyInstanceUID:
        replaces = None
    sr = (hd.sr.Comprehensive3DSR if findings.landmarks and not flat else hd.sr.ComprehensiveSR)(
        evidence=[*source.slices, seg],
        content=report[0],
        is_complete=True,
        previous_versions=[as_dataset(replaces)] if replaces else None,
        coding_schemes=[private_scheme()],
        **series_arguments(f"{findings.title}: report", SERIES_NUMBER, algorithm),
    )
    return source.finish(sr)


def _segment_groups(
    segment: Segment,
    description: Dataset,
    source: Source,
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
            source_series=hd.sr.SourceSeriesForSegmentation(source.slices[0].SeriesInstanceUID),
        ),
        finding_sites=[hd.sr.FindingSite(concept(segment.code))],  # viewers write it by the point
        algorithm_id=hd.sr.AlgorithmIdentification(algorithm.name, algorithm.version),
        measurements=_measurements(segment.measurements),
        **identity,
    )
    yield hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        referenced_region=_point(segment.point_lps_mm, source), **identity
    )


def _landmark_groups(
    landmark: Landmark, source: Source, algorithm: Algorithm, flat: bool
) -> Iterator[Group]:
    """The point on a slice, then in the patient. Viewers draw the first that they meet, if 2D."""
    laterality = concept(landmark.laterality) if landmark.laterality else None
    identity: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(hd.UID(), landmark.name),
        "finding_type": concept(landmark.code),
        "finding_sites": [hd.sr.FindingSite(concept(landmark.site), laterality)],
    }
    region: hd.sr.ImageRegion | hd.sr.ImageRegion3D = _point(landmark.lps_mm, source)
    if not flat:
        yield hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            referenced_region=region, **identity
        )
        region = hd.sr.ImageRegion3D(
            hd.sr.GraphicTypeValues3D.POINT,
            np.array([landmark.lps_mm]),
            source.slices[0].FrameOfReferenceUID,
        )
    measured = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        referenced_region=region,
        algorithm_id=hd.sr.AlgorithmIdentification(algorithm.name, algorithm.version),
        measurements=_measurements(landmark.measurements),
        **identity,
    )
    measured[0].ContentSequence.extend(_comments(landmark.remarks))
    yield measured


def _total_group(total: Total) -> hd.sr.ContentItem:
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), total.name),
        measurements=_measurements(total.measurements),
    )
    group[0].ContentSequence.extend(_comments([total.remark]))
    return cast(hd.sr.ContentItem, group[0])


def _measurements(measurements: Sequence[Measurement]) -> list[hd.sr.Measurement]:
    return [hd.sr.Measurement(concept(m.name), m.value, concept(m.unit)) for m in measurements]


def _point(lps_mm: Sequence[float], source: Source) -> hd.sr.ImageRegion:
    index, row, column = np.clip(
        source.stack.grid.to_index(lps_mm), 0, np.subtract(source.stack.grid.shape, 1)
    )
    nearest = source.slices[int(source.stack.nearest_frames(index))]
    image = hd.sr.SourceImageForRegion(nearest.SOPClassUID, nearest.SOPInstanceUID)
    # SCOORD counts from the first pixel's corner, not its centre, and gives the column first.
    return hd.sr.ImageRegion(hd.sr.GraphicTypeValues.POINT, np.array([[column, row]]) + 0.5, image)


def _remarks(texts: Sequence[str]) -> hd.sr.ContainerContentItem:
    container = hd.sr.ContainerContentItem(QUALITATIVE_EVALUATIONS, relationship_type=CONTAINS)
    container.ContentSequence = hd.sr.ContentSequence(_comments(texts))
    return container


def _comments(texts: Sequence[str]) -> list[hd.sr.TextContentItem]:
    return [hd.sr.TextContentItem(codes.DCM.Comment, text, CONTAINS) for text in texts]
