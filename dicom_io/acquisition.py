"""What a pipeline may know of a series before it is read: nothing about the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    modality: str
    image_type: frozenset[str]
    rescale_type: str  # empty where the series does not say

    @staticmethod
    def of(header: "Dataset") -> "Acquisition":
        kinds: str | Sequence[str] = header.get("ImageType") or ()
        return Acquisition(
            modality=str(header.get("Modality") or ""),
            image_type=frozenset([kinds] if isinstance(kinds, str) else kinds),
            rescale_type=str(header.get("RescaleType") or ""),
        )
