"""Pictures as Secondary Captures, which every viewer shows."""

from collections.abc import Iterator, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset

from dicom_io.drawing import (
    BODY_PX,
    GREY,
    MARGIN_PX,
    WHITE,
    WIDTH_PX,
    YELLOW,
    Sheet,
    line_px,
    wrapped,
)
from dicom_io.findings import MANUFACTURER, Algorithm, Findings, Picture
from dicom_io.identity import FILING
from dicom_io.provenance import NOTICE, series_arguments, series_description
from dicom_io.source import Source, patient_and_study

SERIES_NUMBER, NO_RESULT_SERIES_NUMBER = 9003, 9004
HEADING_PX, WARNING_SIZE, FOOTING_PX = 52, 20, 40


def build_key_images(
    pictures: Sequence[Picture], findings: Findings, source: Source, algorithm: Algorithm
) -> Iterator[Dataset]:
    """One series. Each image carries the warnings, since any may be shown alone."""
    series = series_arguments(f"{findings.title}: images", SERIES_NUMBER, algorithm)
    for number, picture in enumerate(pictures, start=1):
        sheet = _framed(picture, findings.title, findings.warnings, str(algorithm))
        own = {"sop_instance_uid": hd.UID(), "instance_number": number}
        image = _capture(sheet, source.slices[0], series | own)
        image.ImageComments = picture.title
        image.DerivationDescription = f"Drawn from series {source.slices[0].SeriesInstanceUID}"
        yield image


def build_no_result(title: str, reason: str, source: Dataset) -> Dataset:
    """Tells a radiologist not to wait. `source` is the header of one slice."""
    sheet = Sheet()
    sheet.write((MARGIN_PX, 200), "No result", 56)
    top = sheet.write_lines(260, wrapped([reason], 28), 28, YELLOW)
    notes = [
        f"Source: series {source.get('SeriesNumber') or 'without a number'}.",
        "This is not a finding. If a result comes for this study later, disregard this image.",
    ]
    sheet.write_lines(top + 30, wrapped(notes, 22), 22, GREY)
    series = {
        "series_instance_uid": hd.UID(),
        "series_number": NO_RESULT_SERIES_NUMBER,
        "series_description": series_description(f"{title}: no result"),
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
    }
    framed = _framed(Picture("No result", sheet.image), title, [], MANUFACTURER)
    image = _capture(framed, patient_and_study(source), series)
    image.ImageComments = reason.encode("ascii", "replace").decode()
    return image


def _framed(picture: Picture, title: str, warnings: Sequence[str], credit: str) -> Image.Image:
    lines = wrapped(warnings, WARNING_SIZE)
    top = HEADING_PX + len(lines) * line_px(WARNING_SIZE) + 8 * bool(lines)
    sheet = Sheet(WIDTH_PX, top + BODY_PX + FOOTING_PX)
    sheet.write((MARGIN_PX, HEADING_PX / 2), title, 26)
    sheet.write((WIDTH_PX - MARGIN_PX, HEADING_PX / 2), picture.title, 22, GREY, "rm")
    sheet.write_lines(HEADING_PX, lines, WARNING_SIZE, YELLOW)
    sheet.image.paste(picture.image, (0, top))
    middle = sheet.image.height - FOOTING_PX / 2
    sheet.write((MARGIN_PX, middle), NOTICE, 18, WHITE)
    sheet.write((WIDTH_PX - MARGIN_PX, middle), credit[:48], 16, GREY, "rm")
    return sheet.image


def _capture(sheet: Image.Image, patient: Dataset, series: dict[str, Any]) -> Dataset:
    image = hd.sc.SCImage(
        np.asarray(sheet),
        "RGB",
        8,
        "PATIENT",
        patient.StudyInstanceUID,
        patient_orientation=("L", "P"),
        **series,
    )
    # A sheet has several views or none. Without this, a viewer would add sides of its own.
    image.PatientOrientation, image.Laterality = [], ""
    image.BurnedInAnnotation = "NO"  # which speaks of the patient's identity alone
    for keyword in (*FILING, "ReferringPhysicianName", "StudyDescription"):
        if keyword in patient:
            image.add(patient[keyword])
    return image
