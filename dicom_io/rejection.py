"""A rejection note, as in IHE's Imaging Object Change Management: it makes a PACS hide objects."""

from collections.abc import Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import SegmentationStorage

from dicom_io.findings import MANUFACTURER, Reference
from dicom_io.identity import Filing, as_dataset, join_name

SERIES_NUMBER = 9099
IMAGES = (SegmentationStorage,)


def build_rejection_note(note: Reference, filing: Filing, rejected: Sequence[Reference]) -> Dataset:
    patient = join_name(Dataset.from_json(filing))
    evidence = []
    for reference in rejected:
        evidence.append(Dataset({**patient, **as_dataset(reference)}))
        if reference.sop_class in IMAGES:
            evidence[-1].Rows = evidence[-1].Columns = 1  # how highdicom knows an image
    # An archive may go on showing what is rejected for its quality, but never this.
    content = hd.ko.KeyObjectSelection(codes.DCM.RejectedForPatientSafetyReasons, evidence)
    document = hd.ko.KeyObjectSelectionDocument(
        evidence,
        content,
        series_instance_uid=note.series,
        series_number=SERIES_NUMBER,
        sop_instance_uid=note.instance,
        instance_number=1,
        manufacturer=MANUFACTURER,
        series_description="Withdrawal of AI results",
        specific_character_set=None,
    )
    document.update(patient)
    return document
