"""Whose an object is: what a PACS files it by."""

from pathlib import Path
from typing import Any

from pydicom import DataElement, Dataset, dcmread
from pydicom.valuerep import PersonName

from dicom_io.findings import REFERENCE_KEYWORDS, Reference
from dicom_io.frames import Frame

WHOSE = ("PatientID", "PatientName", "StudyInstanceUID")
# An archive fills these in where the scanner left them empty, which corrects nothing.
DETAILS = ("IssuerOfPatientID", "PatientBirthDate", "PatientSex", "AccessionNumber")
FILING = (*WHOSE, *DETAILS, "SpecificCharacterSet", "StudyID", "StudyDate", "StudyTime")

Identity = dict[str, str]  # by keyword
Filing = dict[str, Any]  # the attributes in FILING, in the DICOM JSON model


def identity_of(header: Dataset) -> Identity:
    """Archives also add or drop the empty parts at the end of a name."""
    return {key: Frame(header).text(key).rstrip("^= ") for key in (*WHOSE, *DETAILS)}


def identity_in(filing: Filing) -> Identity:
    return identity_of(Dataset.from_json(filing))


def contradict(first: Identity, second: Identity) -> bool:
    return any(
        first[key] != second[key] and (key in WHOSE or (first[key] and second[key]))
        for key in first
    )


def join_name(patient: Dataset) -> Dataset:
    """A backslash makes two values of a name, and highdicom takes one. The text stays."""
    if len(parts := Frame(patient).terms("PatientName")) > 1:
        name = PersonName("\\".join(parts))
        patient.add(DataElement("PatientName", "PN", name, already_converted=True))
    return patient


def read_filing(result: Path) -> tuple[Reference, Filing]:
    """All that is needed to withdraw a result once its file has gone."""
    header = dcmread(result, specific_tags=[*FILING, *REFERENCE_KEYWORDS])
    filing = Dataset({element.tag: element for element in header if element.keyword in FILING})
    return Reference.to(header), filing.to_json_dict()


def as_dataset(reference: Reference) -> Dataset:
    uids = Dataset()
    for keyword, uid in zip(REFERENCE_KEYWORDS, reference, strict=True):
        setattr(uids, keyword, uid)
    return uids
