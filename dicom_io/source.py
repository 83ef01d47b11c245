"""A stack as highdicom wants its source: one clean single-frame header for each slice."""

from pydicom import DataElement, Dataset, config
from pydicom.uid import CTImageStorage
from pydicom.valuerep import DA, MAX_VALUE_LEN, TM, format_number_as_ds, validate_value

from dicom_io.frames import Frame
from dicom_io.identity import join_name
from dicom_io.provenance import derived_uid
from dicom_io.stack import Stack, numbers

# Those that hold the patient, the study and the equipment.
COPIED_GROUPS = (0x0008, 0x0010, 0x0012, 0x0018, 0x0020, 0x0032, 0x0038, 0x0040)
# Type 2 attributes, which real files leave out and highdicom needs.
MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime",
)  # fmt: skip
# A PACS files by these, so they are copied as they are, even if they are too long.
IDENTIFIERS = ("PatientID", "IssuerOfPatientID", "AccessionNumber")


class Source:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        first = stack.frames[0]
        shared = Dataset()
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "Modality", "Rows", "Columns"):
            shared.add(first.header[keyword])
        stated = first.terms("FrameOfReferenceUID")
        shared.FrameOfReferenceUID = (
            stated[0] if len(stated) == 1 else derived_uid("frame", shared.SeriesInstanceUID)
        )
        # highdicom allows no rounding jitter between slices.
        shared.ImageOrientationPatient = _decimals(first, "ImageOrientationPatient", 6)
        shared.PixelSpacing = _decimals(first, "PixelSpacing", 2)
        # Readers space a SEG's frames by these. highdicom copies them, whatever it is told.
        finest_mm = stack.step_mm / max(stack.planes[1:] - stack.planes[:-1])
        shared.SliceThickness = shared.SpacingBetweenSlices = f"{finest_mm:.8g}"
        self.slices = [_stand_in(frame, shared) for frame in stack.frames]
        self.slices[0] = Dataset({**patient_and_study(first.header), **self.slices[0]})
        self._frames = {s.SOPInstanceUID: f for s, f in zip(self.slices, stack.frames, strict=True)}

    def finish(self, result: Dataset) -> Dataset:
        """Give a result the source's character set, and point its references at the real files."""
        # highdicom rejects the usual way to declare Japanese, so it is not told.
        if character_set := self.slices[0].get("SpecificCharacterSet"):
            result.SpecificCharacterSet = character_set
        if self.stack.frames[0].index is not None:
            self._repoint(result)
        return result

    def _repoint(self, dataset: Dataset) -> None:
        for sequence in (element for element in dataset if element.VR == "SQ"):
            # Lists of a series' instances name no frames, and name each file once.
            whole = "SeriesInstanceUID" in dataset
            for item in sequence.value:
                self._repoint(item)
                frame = self._frames.get(item.get("ReferencedSOPInstanceUID"))
                if frame and frame.index is not None:
                    item.ReferencedSOPClassUID = frame.header.SOPClassUID
                    item.ReferencedSOPInstanceUID = frame.header.SOPInstanceUID
                    if not whole:
                        item.ReferencedFrameNumber = frame.index + 1
            if whole and all("ReferencedSOPInstanceUID" in item for item in sequence.value):
                sequence.value = list(
                    {item.ReferencedSOPInstanceUID: item for item in sequence.value}.values()
                )


def _stand_in(frame: Frame, shared: Dataset) -> Dataset:
    image = Dataset(dict(shared.items()))
    if frame.index is None:
        image.add(frame.header["SOPClassUID"])
        image.add(frame.header["SOPInstanceUID"])
    else:
        image.SOPClassUID = CTImageStorage
        image.SOPInstanceUID = derived_uid(frame.header.SOPInstanceUID, str(frame.index))
    image.ImagePositionPatient = _decimals(frame, "ImagePositionPatient", 3)
    return image


def _decimals(frame: Frame, keyword: str, count: int) -> list[str]:
    return [format_number_as_ds(float(value)) for value in numbers([frame], keyword, count)[0]]


def patient_and_study(header: Dataset) -> Dataset:
    copied = Dataset()
    for tag in header.keys():  # noqa: SIM118 (iterating would parse every element)
        if tag.group in COPIED_GROUPS:
            try:
                copied.add(_repaired(header[tag]))
            except (ValueError, TypeError, NotImplementedError):
                continue  # an invalid date or number is left out
    for keyword in MAY_BE_EMPTY:
        copied.setdefault(keyword, None)
    if copied.PatientSex not in ("M", "F", "O"):
        copied.PatientSex = None
    return join_name(copied)


def _repaired(element: DataElement) -> DataElement:
    value = element.value
    if element.VR in ("DA", "TM") and value:
        value = str((DA if element.VR == "DA" else TM)(value))
        validate_value(element.VR, value, config.RAISE)
    elif (
        element.VR in ("SH", "LO", "ST", "LT")
        and isinstance(value, str)
        and element.keyword not in IDENTIFIERS
    ):
        value = value[: MAX_VALUE_LEN[element.VR]]
    return DataElement(element.tag, element.VR, value, validation_mode=config.IGNORE)
