"""What a pipeline found, in terms that can be encoded without knowing any anatomy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydicom import Dataset

from dicom_io.volume import Volume

# How well a stack suits a pipeline: numbers, the weightiest first. More is better.
Merit = list[float]
PRIVATE_SCHEME = "99HILUM"
MANUFACTURER = "Hilum"
REFERENCE_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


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
class Findings:
    title: str  # for the series list, so at most 26 characters
    procedure: Code
    site: Code
    labels: Volume  # uint8 on the source grid: 0 is the background, n is segments[n - 1]
    segments: Sequence[Segment]
    landmarks: Sequence[Landmark] = ()
    remarks: Sequence[str]  # for the reader of the report, the weightiest first
    summary: Mapping[str, Any]  # joins the series' entry in results.json
    merit: Merit = field(default_factory=list)
    provisional: bool = False  # a better series usually follows one like this

    def replacing(self) -> "Findings":
        remark = "This replaces the study's earlier result of this kind. Disregard that one."
        return replace(self, title=f"NEW {self.title}", remarks=[*self.remarks, remark])


class Reference(NamedTuple):
    """The UIDs of a result."""

    study: str
    series: str
    sop_class: str
    instance: str

    @staticmethod
    def to(header: Dataset) -> "Reference":
        return Reference(*(str(header.get(keyword)) for keyword in REFERENCE_KEYWORDS))

    def as_dataset(self) -> Dataset:
        uids = Dataset()
        for keyword, uid in zip(REFERENCE_KEYWORDS, self, strict=True):
            setattr(uids, keyword, uid)
        return uids


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """The model that made the findings."""

    name: str
    version: str
    weights_sha256: str
