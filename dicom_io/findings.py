"""What a pipeline found, in terms that can be encoded without knowing any anatomy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dicom_io.volume import Volume

PRIVATE_SCHEME = "99HILUM"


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
    title: str  # for the series list, so at most about 30 characters
    procedure: Code
    site: Code
    labels: Volume  # uint8 on the source grid: 0 is the background, n is segments[n - 1]
    segments: Sequence[Segment]
    landmarks: Sequence[Landmark] = ()
    remarks: Sequence[str]  # for the reader of the report, the weightiest first
    summary: Mapping[str, Any]  # joins the series' entry in results.json


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """The model that made the findings."""

    name: str
    version: str
    weights_sha256: str
