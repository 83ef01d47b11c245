"""A received object, looked over before anything is kept."""

import re
from collections import UserDict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from pydicom import Dataset
from pydicom.tag import BaseTag

from dicom_io.errors import Refusal
from dicom_io.findings import MANUFACTURER
from dicom_io.frames import Frame
from dicom_io.identity import Identity, identity_of
from dicom_io.limits import Buffer, Encoded, bounded_header, why_too_large
from node.config import Route
from node.holdings import attributes_of
from node.routing import why_unwanted
from node.spool import Content

LONGEST_IDENTIFIER = 256
OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
CHARACTER_SET, INSTANCE_UID, SERIES_UID = 0x00080005, 0x00080018, 0x0020000E
PLAIN_UID = re.compile(rb"([\d.]+)\0?")
MOST_VERDICTS = 64


@dataclass(frozen=True, kw_only=True)
class Instance:
    study_uid: str
    series_uid: str
    instance_uid: str
    sender: str
    content: Content = b""
    class_uid: str = ""
    attributes: dict[str, str] = field(default_factory=dict)  # for a search
    address: str = ""
    identity: Identity = field(default_factory=dict)
    unwanted: str | None = None  # why no route takes it
    too_large: bool = False  # and unwanted, or it would have been refused
    is_our_result: bool = False


class Inspector:
    """A series' slices differ in few attributes, and parsing one takes longer than storing it.

    So a slice is given the verdict of the one before, if it has the same bytes in every attribute
    that the verdict looked at or looked for.
    """

    def __init__(self, routes: Mapping[str, Route], most_bytes: int) -> None:
        self._routes, self._most_bytes = routes, most_bytes
        self._verdicts: dict[Hashable, tuple[list[int], list[object], Instance]] = {}

    def look_over(self, file: Buffer, content: Content, sender: str, address: str) -> Instance:
        """`content` is how the file is to be stored. Raises `Refusal`."""
        try:
            instance = self._verdict(bounded_header(file, self._most_bytes), sender)
        except Refusal:
            raise
        except Exception as error:  # pydicom raises a dozen kinds on a broken object
            raise Refusal("It is damaged.") from error
        uids = (instance.series_uid, instance.instance_uid, instance.study_uid)
        if not all(uids[:2]) or max(map(len, uids)) > LONGEST_IDENTIFIER:
            raise Refusal("Its series or instance UID is missing, or a UID is too long.")
        return replace(instance, content=content, address=address)

    def _verdict(self, encoded: Encoded, sender: str) -> Instance:
        elements = encoded.elements
        key = (sender, date.today(), encoded.syntax, elements.get(SERIES_UID))
        if (known := self._verdicts.get(key)) and INSTANCE_UID in elements:
            tags, values, instance = known
            uid = PLAIN_UID.fullmatch(elements[INSTANCE_UID][1])
            if uid and values == list(map(elements.get, tags)):
                return replace(instance, instance_uid=uid[1].decode())
        header = encoded.parsed()
        noted = _Noted(header.items())
        watched = Dataset(noted)
        implicit, little = header.original_encoding
        watched.set_original_encoding(implicit, little, header.original_character_set)
        instance = _described(watched, Frame(header).text("SOPInstanceUID"), sender, self._routes)
        if elements:
            if len(self._verdicts) >= MOST_VERDICTS:
                self._verdicts.clear()
            tags = [*noted.tags, CHARACTER_SET]
            self._verdicts[key] = tags, list(map(elements.get, tags)), instance
        return instance


class _Noted(UserDict[BaseTag, Any]):
    """A data set's elements, and the tags that it has been asked for."""

    def __init__(self, elements: Iterable[tuple[BaseTag, Any]]) -> None:
        self.data, self.tags = dict(elements), set[int]()

    def __contains__(self, tag: Any) -> bool:
        self.tags.add(int(tag))
        return tag in self.data

    def __getitem__(self, tag: BaseTag) -> Any:
        self.tags.add(int(tag))
        return self.data[tag]


def _described(header: Dataset, uid: str, sender: str, routes: Mapping[str, Route]) -> Instance:
    text, unwanted = Frame(header).text, why_unwanted(header, sender, routes)
    if (too_large := why_too_large(header)) and not unwanted:
        raise Refusal(too_large)
    return Instance(
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        instance_uid=uid,
        sender=sender,
        class_uid=text("SOPClassUID")[:LONGEST_IDENTIFIER],
        attributes=attributes_of(header),
        too_large=bool(too_large),
        identity=identity_of(header),
        unwanted=unwanted,
        is_our_result=text("Manufacturer") == MANUFACTURER and bool(unwanted),
    )
