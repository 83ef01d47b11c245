"""One slice, whether it is a file of its own or a frame of an enhanced object."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.multival import MultiValue


@dataclass(frozen=True, eq=False)
class Frame:
    header: Dataset
    index: int | None = None  # within a multi-frame object, from 0
    grouped: dict[str, DataElement] = field(default_factory=dict)  # its functional groups, flat

    @property
    def file(self) -> str:
        return Path(self.header.filename).name

    def get(self, *keywords: str) -> Any:
        """The first of these attributes that has a readable value, or None."""
        for keyword in keywords:
            try:
                element = self.grouped.get(keyword)
                value = element.value if element else self.header.get(keyword)
            except (ValueError, TypeError, NotImplementedError):
                continue
            if value is not None and value != "":
                return value
        return None

    def text(self, *keywords: str) -> str:
        return "\\".join(self.terms(*keywords))

    def terms(self, *keywords: str) -> list[str]:
        value = self.get(*keywords)
        values = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
        return [str(each).strip() for each in values]

    def number(self, *keywords: str) -> float | None:
        try:
            number = float(self.get(*keywords))
        except (TypeError, ValueError):
            return None
        return number if math.isfinite(number) else None


def frames_of(header: Dataset) -> Iterator[Frame]:
    """An object with no per-frame groups counts as one frame, whatever its pixels hold."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    if not per_frame:
        yield Frame(header)
        return
    shared = _flatten(next(iter(header.get("SharedFunctionalGroupsSequence") or []), Dataset()))
    for index, groups in enumerate(per_frame):
        yield Frame(header, index, shared | _flatten(groups))


def _flatten(groups: Dataset) -> dict[str, DataElement]:
    return {
        element.keyword: element
        for tag in groups.keys()  # noqa: SIM118 (iterating would parse the private groups)
        if not tag.is_private and groups[tag].VR == "SQ"
        for item in groups[tag].value[:1]
        for element in item
    }
