"""What every result says of its origin: the patient, the study, the model and the notice."""

import hashlib
from importlib.metadata import version
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import SegmentationStorage
from pydicom.valuerep import DA, TM

from dicom_io.findings import PRIVATE_SCHEME, Algorithm, Code
from dicom_io.stack import Stack

MANUFACTURER = "Hilum"
NOTICE = "Machine-made and unverified. For research only."

# Type 2 attributes, which real files leave out and highdicom needs.
MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


def concept(code: Code) -> hd.sr.CodedConcept:
    return hd.sr.CodedConcept(code.value, code.scheme, code.meaning)


def load_standard_tables() -> None:
    """highdicom reads the standard's modules at its first object, in a third of a second."""
    hd.SOPClass(hd.UID(), hd.UID(), 1, hd.UID(), SegmentationStorage, 1, "SEG")


def derived_uid(*parts: str) -> str:
    """A UID that is the same whenever the parts are."""
    return f"2.25.{int.from_bytes(hashlib.sha256('/'.join(parts).encode()).digest()[:16])}"


def device_uid(algorithm: Algorithm) -> str:
    return derived_uid("model", algorithm.weights_sha256)


def complete_headers(stack: Stack) -> None:
    """Fill or blank, in place, what would keep a valid result from being built on these headers."""
    first = stack.headers[0]
    for keyword in MAY_BE_EMPTY:
        first.setdefault(keyword, None)
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            first[keyword].value = parse(first[keyword].value)
        except (ValueError, TypeError):
            first[keyword].value = None
    if first.PatientSex not in ("M", "F", "O"):
        first.PatientSex = None
    frame_uid = first.get("FrameOfReferenceUID") or derived_uid("frame", first.SeriesInstanceUID)
    for header in stack.headers:
        header.FrameOfReferenceUID = frame_uid
        # highdicom allows no rounding jitter between slices.
        header["ImageOrientationPatient"] = first["ImageOrientationPatient"]
    # Readers space a SEG's frames by these. highdicom copies them, whatever it is told.
    _, row_mm, column_mm = stack.grid.spacing_mm
    step_mm = stack.grid.voxel_ml * 1000 / (row_mm * column_mm)
    first.SliceThickness = first.SpacingBetweenSlices = f"{step_mm:.8g}"


def series_arguments(title: str, number: int, algorithm: Algorithm) -> dict[str, Any]:
    """The arguments that highdicom takes for any new object in a series of its own."""
    model = hd.ContributingEquipment(
        manufacturer=MANUFACTURER,
        purpose_of_reference=codes.DCM.ProcessingEquipment,
        manufacturer_model_name=algorithm.name,
        software_versions=algorithm.version,
        contribution_description=NOTICE,
    )
    model.DeviceUID = device_uid(algorithm)
    return {
        "series_instance_uid": hd.UID(),
        "series_number": number,
        "series_description": f"{title} (AI, unverified, research)",
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": "Hilum",
        "software_versions": version("hilum"),
        "device_serial_number": algorithm.weights_sha256[:16],
        "contributing_equipment": [model],
        "specific_character_set": None,
    }


def in_character_set_of(stack: Stack, result: Dataset) -> Dataset:
    """The PACS must see the same name. highdicom rejects the usual way to declare Japanese."""
    if character_set := stack.headers[0].get("SpecificCharacterSet"):
        result.SpecificCharacterSet = character_set
    return result


def private_scheme() -> Dataset:
    return hd.coding_schemes.CodingSchemeIdentificationItem(
        PRIVATE_SCHEME, name="Hilum", responsible_organization=MANUFACTURER
    )
