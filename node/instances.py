"""A received object, looked over before anything is kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from mmap import mmap
from pathlib import Path

from dicom_io.errors import Refusal
from dicom_io.findings import MANUFACTURER
from dicom_io.frames import Frame
from dicom_io.identity import Identity, identity_of
from dicom_io.limits import read_bounded_header, why_too_large
from node.config import Route
from node.holdings import attributes_of
from node.routing import why_unwanted

LONGEST_IDENTIFIER = 256
OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000


@dataclass(frozen=True, kw_only=True)
class Instance:
    study_uid: str
    series_uid: str
    instance_uid: str
    sender: str
    content: bytes | Path  # a whole DICOM file, or one from `Spool.staging`
    class_uid: str = ""
    attributes: dict[str, str] = field(default_factory=dict)  # for a search
    address: str = ""
    identity: Identity = field(default_factory=dict)
    unwanted: str | None = None  # why no route takes it
    too_large: bool = False  # and unwanted, or it would have been refused
    is_our_result: bool = False


def look_over(
    file: bytes | mmap,
    sender: str,
    address: str,
    routes: Mapping[str, Route],
    most_bytes: int,
) -> Instance:
    """Raises `Refusal`."""
    try:
        header = read_bounded_header(file, most_bytes)
        text, unwanted = Frame(header).text, why_unwanted(header, sender, routes)
        is_our_result = text("Manufacturer") == MANUFACTURER and bool(unwanted)
        if (too_large := why_too_large(header)) and not unwanted:
            raise Refusal(too_large)
        instance = Instance(
            study_uid=text("StudyInstanceUID"),
            series_uid=text("SeriesInstanceUID"),
            instance_uid=text("SOPInstanceUID"),
            sender=sender,
            address=address,
            content=file if isinstance(file, bytes) else b"",
            class_uid=text("SOPClassUID")[:LONGEST_IDENTIFIER],
            attributes=attributes_of(header),
            too_large=bool(too_large),
            identity=identity_of(header),
            unwanted=unwanted,
            is_our_result=is_our_result,
        )
    except Refusal:
        raise
    except Exception as error:  # pydicom raises a dozen kinds on a broken object
        raise Refusal("It is damaged.") from error
    uids = (instance.series_uid, instance.instance_uid, instance.study_uid)
    if not all(uids[:2]) or max(map(len, uids)) > LONGEST_IDENTIFIER:
        raise Refusal("Its series or instance UID is missing, or a UID is too long.")
    return instance
