"""A binary Segmentation's frames, encoded directly: highdicom takes a millisecond over each."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from dicom_io.encoding import element, items
from dicom_io.frames import Frame
from dicom_io.source import Source
from dicom_io.volume import Array


def fill_frames(seg: Dataset, labels: Array, source: Source, keep_empty: bool) -> None:
    """Give a finished SEG of one slice all of its frames. `labels` has a plane for each slice."""
    count, frames = len(seg.SegmentSequence), source.stack.frames
    bits = dict(_packed(labels, count, keep_empty))
    # Segment by segment, and against the slices' normal, as highdicom has them.
    order = sorted(bits, key=lambda key: (key[0], -key[1]))
    ranks = {index: n for n, index in enumerate(sorted({i for _, i in order}, reverse=True), 1)}
    derivations = {index: _derivation(frames[index]) for index in ranks}
    positions = {index: _position(source.slices[index]) for index in ranks}
    # A SEG of one segment names it among the shared groups.
    segments = {
        number: element("SegmentIdentificationSequence", element("ReferencedSegmentNumber", number))
        for number in range(1, count + 1)
        if count > 1
    }
    groups = [
        derivations[index]
        + element("FrameContentSequence", element("DimensionIndexValues", number, ranks[index]))
        + positions[index]
        + segments.get(number, b"")
        for number, index in order
    ]
    instances = dict.fromkeys(_instance(frame) for frame in frames)
    series = element("ReferencedInstanceSequence", *instances)
    series += element("SeriesInstanceUID", source.slices[0].SeriesInstanceUID)
    for keyword, contents in (
        ("ReferencedSeriesSequence", [series]),
        ("SourceImageSequence", list(map(_reference, frames))),
        ("PerFrameFunctionalGroupsSequence", groups),
    ):
        value = items(contents)
        seg[keyword] = RawDataElement(Tag(keyword), "SQ", len(value), value, 0, False, True)
    seg.NumberOfFrames = len(order)
    seg.add_new("PixelData", "OB", _joined([bits[key] for key in order], labels[0].size))
    seg.pop("DimensionOrganizationType", None)
    # Only then does pydicom write encoded elements as they are.
    seg.set_original_encoding(False, True, seg._character_set)


def _packed(labels: Array, count: int, keep_empty: bool) -> Iterator[tuple[tuple[int, int], Array]]:
    """By the segment's number and the slice's index."""
    keep_empty = keep_empty or not labels.max()  # a SEG must have frames
    for index, plane in enumerate(labels):
        for number in range(1, (count if keep_empty else int(plane.max())) + 1):
            bits = np.packbits(plane == number, axis=None, bitorder="little")
            if keep_empty or bits.max():
                yield (number, index), bits


def _joined(planes: list[Array], bits_each: int) -> bytes:
    """Frames follow each other with no regard for bytes."""
    if bits_each % 8:
        eights = (np.stack(planes[start : start + 8]) for start in range(0, len(planes), 8))
        planes = [
            np.packbits(np.unpackbits(each, 1, bits_each, "little"), bitorder="little")
            for each in eights
        ]
    return b"".join([*(plane.data for plane in planes), bytes(sum(map(len, planes)) % 2)])


def _derivation(frame: Frame) -> bytes:
    purpose, how = _purpose_and_method()
    image = _reference(frame) + element("SpatialLocationsPreserved", "YES") + purpose
    return element("DerivationImageSequence", element("SourceImageSequence", image) + how)


@cache
def _purpose_and_method() -> tuple[bytes, bytes]:
    purpose = _code(codes.DCM.SourceImageForImageProcessingOperation)
    how = _code(codes.cid7203.SegmentationImageDerivation)
    return element("PurposeOfReferenceCodeSequence", purpose), element(
        "DerivationCodeSequence", how
    )


def _position(image: Dataset) -> bytes:
    place = element("ImagePositionPatient", *map(str, image.ImagePositionPatient))
    return element("PlanePositionSequence", place)


def _reference(frame: Frame) -> bytes:
    number = b"" if frame.index is None else element("ReferencedFrameNumber", frame.index + 1)
    return _instance(frame) + number


def _instance(frame: Frame) -> bytes:
    kind = element("ReferencedSOPClassUID", frame.text("SOPClassUID"))
    return kind + element("ReferencedSOPInstanceUID", frame.text("SOPInstanceUID"))


def _code(code: Code) -> bytes:
    scheme = element("CodingSchemeDesignator", code.scheme_designator)
    return element("CodeValue", code.value) + scheme + element("CodeMeaning", code.meaning)
