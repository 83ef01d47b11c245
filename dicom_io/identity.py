"""Whose an object is: what a PACS files it by."""

from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread

from dicom_io.findings import REFERENCE_KEYWORDS, Reference
from dicom_io.frames import Frame

IDENTITY = (
    "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex",
    "StudyInstanceUID", "AccessionNumber",
)  # fmt: skip
FILING = (*IDENTITY, "SpecificCharacterSet", "StudyID", "StudyDate", "StudyTime")

# The attributes in FILING, in the DICOM JSON model.
Filing = dict[str, Any]


def identity_of(header: Dataset) -> str:
    """Archives add or drop the empty parts at the end of a name, which corrects nothing."""
    return "\n".join(Frame(header).text(keyword).rstrip("^= ") for keyword in IDENTITY)


def read_filing(result: Path) -> tuple[Reference, Filing]:
    """All that is needed to withdraw a result once its file has gone."""
    header = dcmread(result, specific_tags=[*FILING, *REFERENCE_KEYWORDS])
    filing = Dataset({element.tag: element for element in header if element.keyword in FILING})
    return Reference.to(header), filing.to_json_dict()
