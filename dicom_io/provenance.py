"""What every result says of its origin: the patient, the study, the model and the notice."""

import hashlib
from importlib.metadata import version
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import SegmentationStorage

from dicom_io.findings import MANUFACTURER, PRIVATE_SCHEME, Algorithm, Code

NOTICE = "Machine-made and unverified. For research only."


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


def series_description(title: str) -> str:
    return f"{title[:37]} (AI, unverified, research)"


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
        "series_description": series_description(title),
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": "Hilum",
        "software_versions": version("hilum"),
        "device_serial_number": algorithm.weights_sha256[:16],
        "contributing_equipment": [model],
        "specific_character_set": None,
    }


def private_scheme() -> Dataset:
    return hd.coding_schemes.CodingSchemeIdentificationItem(
        PRIVATE_SCHEME, name="Hilum", responsible_organization=MANUFACTURER
    )
