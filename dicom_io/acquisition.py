"""What a pipeline may know of a series before it is read: nothing about the patient."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

NOT_SLICES = ("LOCALIZER", "MIP", "MINIP", "SCREEN SAVE", "PROJECTION IMAGE")


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    modality: str
    image_type: frozenset[str]
    sequence: frozenset[str]  # Scanning Sequence, of an MR
    rescale_type: str  # empty where the series does not say

    @staticmethod
    def of(header: Dataset) -> "Acquisition":
        return Acquisition(
            modality=str(header.get("Modality") or ""),
            image_type=_terms(header.get("ImageType") or ()),
            sequence=_terms(header.get("ScanningSequence") or ()),
            rescale_type=str(header.get("RescaleType") or ""),
        )

    def not_slices_of(self, modality: str) -> str | None:
        """What is wanted and what this is instead, to end a sentence with."""
        if self.modality != modality:
            return f"{modality}, and this is {self.modality or 'unstated'}"
        for term in sorted(self.image_type):
            if term in NOT_SLICES or term.startswith("MIP_"):
                return f"slices, and the image type is {term}"
        return None


def acquired_mm(header: Dataset, spacing_mm: Sequence[float]) -> tuple[float, float, float]:
    """The size of an MR's voxels before interpolation, for each axis, or 0 where it is unstated."""
    try:
        frequency_rows, frequency_columns, phase_rows, phase_columns = header.AcquisitionMatrix
        # The frequency axis spans the image's longer side. Vendors count phase lines over that
        # side or over the shorter one, so the shorter gives the least that a voxel can be.
        sides_mm = sorted([header.Rows * spacing_mm[1], header.Columns * spacing_mm[2]])
        frequency_mm = sides_mm[1] / (frequency_rows or frequency_columns)
        phase_mm = max(sides_mm[0] / (phase_rows or phase_columns), frequency_mm)
    except (AttributeError, TypeError, ValueError, ZeroDivisionError):
        frequency_rows = frequency_mm = phase_mm = 0
    try:
        thickness_mm = float(header.SliceThickness)
    except (AttributeError, TypeError, ValueError):
        thickness_mm = 0
    # Frequency rows means that frequency is encoded along each row, from column to column.
    in_plane = (phase_mm, frequency_mm) if frequency_rows else (frequency_mm, phase_mm)
    return (thickness_mm, *in_plane)


def _terms(value: str | Sequence[str]) -> frozenset[str]:
    return frozenset([value] if isinstance(value, str) else value)
