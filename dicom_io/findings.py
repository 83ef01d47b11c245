"""What a pipeline found, in terms that can be encoded without knowing any anatomy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from dicom_io.volume import Volume

if TYPE_CHECKING:
    from PIL.Image import Image
    from pydicom import Dataset

# How well a stack suits a pipeline: numbers, the weightiest first. More is better.
Merit = list[float]
PRIVATE_SCHEME = "99HILUM"
MANUFACTURER = "Hilum"
REFERENCE_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


PER_CENT = Code("%", "UCUM", "Percent")


@dataclass(frozen=True, kw_only=True)
class Measurement:
    name: Code
    value: float
    unit: Code


@dataclass(frozen=True, kw_only=True)
class Segment:
    name: str
    code: Code
    colour_rgb: tuple[int, int, int]
    measurements: Sequence[Measurement] = ()
    point_lps_mm: Sequence[float] | None = None  # where a viewer jumps to; None to go unreported


@dataclass(frozen=True, kw_only=True)
class Landmark:
    name: str
    code: Code
    site: Code
    laterality: Code | None
    lps_mm: Sequence[float]
    measurements: Sequence[Measurement]
    remarks: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Total:
    """Figures that belong to no one segment or place."""

    name: str
    measurements: Sequence[Measurement]
    remark: str


class Picture(NamedTuple):
    title: str
    image: "Image"  # the size of a `drawing.Sheet`


@dataclass(frozen=True, kw_only=True)
class Findings:
    subject: str  # for the series list, so at most 16 characters
    procedure: Code
    site: Code
    labels: Volume  # uint8 on the source grid: 0 is the background, n is segments[n - 1]
    segments: Sequence[Segment]
    landmarks: Sequence[Landmark] = ()
    totals: Sequence[Total] = ()
    warnings: Sequence[str]  # on every key image, and first in the report
    remarks: Sequence[str]  # for the reader of the report, the weightiest first
    summary: Mapping[str, Any]  # joins the series' entry in results.json
    merit: Merit = field(default_factory=list)
    provisional: bool = False  # a better series usually follows one like this

    @property
    def title(self) -> str:
        return f"{self.subject}, WARNING" if self.warnings else self.subject

    def warning(self, text: str) -> "Findings":
        """With one more warning, ahead of the others."""
        warnings = [text, *self.warnings]
        summary = {**self.summary, "warnings": warnings}
        return replace(self, warnings=warnings, summary=summary)

    def replacing(self) -> "Findings":
        remark = "This replaces the study's earlier result of this kind. Disregard that one."
        return replace(self, subject=f"NEW {self.subject}", remarks=[*self.remarks, remark])


class Reference(NamedTuple):
    """The UIDs of a result."""

    study: str
    series: str
    sop_class: str
    instance: str

    @staticmethod
    def to(header: "Dataset") -> "Reference":
        return Reference(*(str(header.get(keyword)) for keyword in REFERENCE_KEYWORDS))


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """The model that made the findings."""

    name: str
    version: str
    weights_sha256: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"
