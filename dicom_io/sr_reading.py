"""A report of ours, read back."""

from pathlib import Path
from typing import cast

import highdicom as hd

from dicom_io.sr import Group
from dicom_io.volume import Array


def read_measurements(path: Path) -> dict[str, dict[str, tuple[float, str]]]:
    """For each segment or landmark, its values and units by name."""
    report = _report(path)
    groups: list[Group] = [
        *report.get_volumetric_roi_measurement_groups(),
        *report.get_planar_roi_measurement_groups(),
    ]
    return {
        str(group.tracking_identifier): {
            m.name.meaning: (m.value, m.unit.value) for m in measurements
        }
        for group in groups
        if (measurements := group.get_measurements())
    }


def read_landmarks(path: Path) -> dict[str, Array]:
    """Patient coordinates, by name."""
    return {
        str(group.tracking_identifier): group.roi.value[0]
        for group in _report(path).get_planar_roi_measurement_groups()
        if isinstance(group.roi, hd.sr.ImageRegion3D)
    }


def _report(path: Path) -> hd.sr.MeasurementReport:
    return cast(hd.sr.MeasurementReport, hd.sr.srread(path).content)
