"""Headers in the DICOM JSON model."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import BYTES_VR

INLINE_BYTES = 1024

# For each tag, all that its last value was worked out from, and that value.
Earlier = dict[int, tuple[object, Any]]


def as_json(
    header: Dataset, keywords: Collection[str] | None = None, earlier: Earlier | None = None
) -> dict[str, Any]:
    """Without the pixels, long binary values, and any value that is not what its VR says.

    Given the same `earlier` for each slice of a series, it converts only what differs.
    """
    earlier, elements = {} if earlier is None else earlier, {}
    wanted = set(map(Tag, keywords)) if keywords else None
    reading = (header.original_character_set, _converted(header, Tag("PixelRepresentation")))
    for tag, element in sorted(header.items(), key=lambda item: int(item[0])):
        if tag.group < 0x7FE0 and (wanted is None or tag in wanted):
            source = (reading, encoded) if (encoded := _encoded(element)) else object()
            if (last := earlier.get(int(tag))) is None or last[0] != source:
                last = earlier[int(tag)] = source, _converted(header, tag)
            if last[1]:
                elements[f"{tag:08X}"] = last[1]
    if "00080005" in elements:
        elements["00080005"] = {"vr": "CS", "Value": ["ISO_IR 192"]}
    return elements


def _encoded(element: object) -> object:
    """None if it is parsed already, is still on the disk, or its VR depends on its vendor."""
    if not isinstance(element, RawDataElement) or (element.value is None and element.length):
        return None
    if element.VR in (None, "UN") and element.tag.is_private:
        return None
    return element.VR, element.value, element.is_little_endian


def _converted(header: Dataset, tag: BaseTag) -> dict[str, Any] | None:
    with suppress(Exception):  # pydicom raises a dozen kinds on a broken value
        element = header[tag]
        if not (element.VR in BYTES_VR and len(element.value or b"") > INLINE_BYTES):
            converted = element.to_json_dict(None, 0)
            json.dumps(converted, allow_nan=False)
            return converted
    return None
