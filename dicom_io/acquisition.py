"""What a pipeline may know of a stack before it is read: nothing about the patient."""

from dataclasses import dataclass
from datetime import date, datetime

from pydicom.uid import UID
from pydicom.valuerep import TM

from dicom_io.frames import Frame
from dicom_io.regions import regions_in

NOT_SLICES = (
    "LOCALIZER", "MIP", "MINIP", "MAXIMUM", "MINIMUM", "VRT", "MOSAIC", "SCREEN SAVE",
    "PROJECTION IMAGE", "MAX_IP", "MIN_IP",
)  # fmt: skip
SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
AXIAL_COSINE = 0.8
NAMING_THE_REGION = ("BodyPartExamined", "StudyDescription", "SeriesDescription", "ProtocolName")
# Enhanced MR says with flags what the classic object says with terms.
FLAGS = {
    ("TimeOfFlightContrast", "YES"): "TOF",
    ("AngioFlag", "Y"): "ANGIO",
    ("PhaseContrast", "YES"): "PC",
    ("InversionRecovery", "YES"): "IR",
    ("EchoPlanarPulseSequence", "YES"): "EP",
    ("EchoPulseSequence", "SPIN"): "SE",
}


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """Whatever the series does not say is empty, or None."""

    modality: str = ""
    image_type: frozenset[str] = frozenset()
    is_no_slice: bool = False
    description: str = ""  # of the series, in lower case
    regions: frozenset[str] = frozenset()  # that its body part and descriptions name
    axial: bool = True
    step_mm: float = 0
    rescale_type: str = ""
    kernel: str = ""
    contrast_agent: bool = False
    contrast_delay_s: float | None = None
    sequence: frozenset[str] = frozenset()  # Scanning Sequence and Sequence Variant
    sequence_name: str = ""
    repetition_ms: float | None = None
    echo_ms: float | None = None

    @staticmethod
    def of(frame: Frame, step_mm: float = 0) -> "Acquisition":
        is_mr = frame.text("Modality") == "MR"
        flags = [term for (key, value), term in FLAGS.items() if is_mr and frame.text(key) == value]
        kinds = ("ComplexImageComponent", "AcquisitionContrast", "VolumeBasedCalculationTechnique")
        return Acquisition(
            modality=frame.text("Modality"),
            image_type=frozenset(frame.terms("FrameType", "ImageType"))
            | {frame.text(key) for key in kinds},
            is_no_slice=is_no_slice(frame),
            description=frame.text("SeriesDescription").casefold(),
            regions=regions_in(" ".join(map(frame.text, NAMING_THE_REGION))),
            axial=_is_axial(frame),
            step_mm=step_mm,
            rescale_type=frame.text("RescaleType"),
            kernel=frame.text("ConvolutionKernel").casefold(),
            contrast_agent=bool(frame.get("ContrastBolusAgent", "ContrastBolusAgentSequence")),
            contrast_delay_s=_contrast_delay_s(frame),
            sequence=frozenset(
                frame.terms("ScanningSequence") + frame.terms("SequenceVariant") + flags
            ),
            sequence_name=frame.text("SequenceName", "PulseSequenceName").casefold(),
            repetition_ms=frame.number("RepetitionTime"),
            echo_ms=frame.number("EffectiveEchoTime", "EchoTime"),
        )

    @property
    def original(self) -> bool:
        return "DERIVED" not in self.image_type

    def not_slices_of(self, modality: str) -> str | None:
        """What is wanted and what this is instead, to end a sentence with."""
        if self.modality != modality:
            return f"{modality}, and this is {self.modality or 'unstated'}"
        for term in sorted(self.image_type):
            if term in NOT_SLICES or {"MIP", "MINIP"} & set(term.replace(" ", "_").split("_")):
                return f"slices, and the image type is {term}"
        if self.is_no_slice:
            return "slices, and this is a screen capture or no image"
        if {"mip", "minip"} & self.words and not self.original:
            return "slices, and this is described as a projection"
        return None

    @property
    def words(self) -> set[str]:
        return set("".join(c if c.isalpha() else " " for c in self.description).split())


UNSTATED = Acquisition()


def is_no_slice(frame: Frame) -> bool:
    """By its class. An image's file that is cut off early has no rows either, and is damaged."""
    sop_class = UID(frame.text("SOPClassUID"))
    if sop_class.is_private:
        return bool(sop_class) and not frame.get("Rows")
    return sop_class.startswith(SECONDARY_CAPTURE) or "Image Storage" not in sop_class.name


def acquired_mm(frame: Frame, spacing_mm: list[float]) -> tuple[float, float, float]:
    """The size of an MR's voxels before interpolation, for each axis, or 0 where it is unstated."""
    try:
        frequency_rows, frequency_columns, phase_rows, phase_columns = frame.get(
            "AcquisitionMatrix"
        )
        # The frequency axis spans the image's longer side. Vendors count phase lines over that
        # side or over the shorter one, so the shorter gives the least that a voxel can be.
        sides_mm = sorted([frame.get("Rows") * spacing_mm[1], frame.get("Columns") * spacing_mm[2]])
        frequency_mm = sides_mm[1] / (frequency_rows or frequency_columns)
        phase_mm = max(sides_mm[0] / (phase_rows or phase_columns), frequency_mm)
    except (TypeError, ValueError, ZeroDivisionError):
        frequency_rows = frequency_mm = phase_mm = 0
    # Frequency rows means that frequency is encoded along each row, from column to column.
    in_plane = (phase_mm, frequency_mm) if frequency_rows else (frequency_mm, phase_mm)
    return (frame.number("SliceThickness") or 0, *in_plane)


def _is_axial(frame: Frame) -> bool:
    try:
        row_x, row_y, _, column_x, column_y, _ = map(float, frame.terms("ImageOrientationPatient"))
    except ValueError:
        return False
    return abs(row_x * column_y - row_y * column_x) > AXIAL_COSINE


def _contrast_delay_s(frame: Frame) -> float | None:
    try:
        injected, scanned = (
            datetime.combine(date.min, TM(frame.text(key)))
            for key in ("ContrastBolusStartTime", "AcquisitionTime")
        )
    except (TypeError, ValueError):
        return None
    return (scanned - injected).total_seconds()
