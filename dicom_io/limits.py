"""The bounds on an encoded data set, checked before any library builds objects from it."""

import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from mmap import mmap
from typing import NamedTuple

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pydicom.uid import UID, ExplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from dicom_io.errors import Refusal
from dicom_io.frames import Frame

MOST_DEPTH = 32
MOST_ELEMENTS = 1_000_000
MOST_DECODED_BYTES = 2**31
LONGEST_SIDE = 4096
# Of a deflated object, only this much is kept to read the header from.
INFLATED_HEADER_BYTES = 2**26
CHUNK_BYTES, META_BYTES = 2**20, 2**14
SPLIT_BYTES = 2**18  # elements past this much of a data set are only counted

PIXEL_DATA, ITEM, ITEM_END, SEQUENCE_END = 0x7FE00010, 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
TRANSFER_SYNTAX, META, BEFORE_PIXELS = 0x00020010, range(0x00020000, 0x00030000), range(PIXEL_DATA)
UNDEFINED = 0xFFFFFFFF
VRS = {vr.encode(): vr in EXPLICIT_VR_LENGTH_32 for vr in STANDARD_VR}


Buffer = bytes | bytearray | mmap
Elements = dict[int, tuple[bytes, bytes]]  # by tag: the VR, if explicit, and the value


class Encoded(NamedTuple):
    """All of a data set that comes before the pixels."""

    syntax: UID
    content: bytes
    elements: Elements  # none, if it is large or its lengths do not add up

    def parsed(self) -> Dataset:
        syntax = self.syntax
        return read_dataset(BytesIO(self.content), syntax.is_implicit_VR, syntax.is_little_endian)


def bounded_header(file: Buffer, most_bytes: int) -> Encoded:
    """Raises `Refusal` for an object past a limit."""
    if file[128:132] != b"DICM":
        raise Refusal("It is not a DICOM file.")
    meta, start, _ = split_elements(file[:META_BYTES], 132, ExplicitVRLittleEndian, META)
    syntax = _syntax_named(meta[TRANSFER_SYNTAX][1])
    if syntax.is_deflated:
        file, start = _inflated_start(file, start, most_bytes), 0
    elements, end, are_all = split_elements(file, start, syntax)
    with memoryview(file) as view:
        return Encoded(syntax, bytes(view[start:end]), elements if are_all else {})


def why_too_large(header: Dataset) -> str | None:
    keywords = ("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated")
    rows, columns, frames, samples, bits = (Frame(header).number(key) or 1 for key in keywords)
    if max(rows, columns) > LONGEST_SIDE:
        return f"It has over {LONGEST_SIDE} rows or columns."
    if rows * columns * frames * samples * bits / 8 > MOST_DECODED_BYTES:
        return "Its pixels would decode to over 2 GiB."
    return None


def _inflated_start(file: Buffer, offset: int, most_bytes: int) -> bytes:
    start = bytearray()
    for count, chunk in enumerate(_inflate(file, offset)):
        if count * CHUNK_BYTES > most_bytes:
            raise Refusal(f"It inflates to over {most_bytes >> 20} MiB.")
        if len(start) < INFLATED_HEADER_BYTES:
            start += chunk
    return bytes(start)


def _inflate(deflated: Buffer, offset: int) -> Iterator[bytes]:
    """In whole chunks, but for the last."""
    inflater, pending = zlib.decompressobj(-zlib.MAX_WBITS), b""
    for start in range(offset, len(deflated), CHUNK_BYTES):
        rest = deflated[start : start + CHUNK_BYTES]
        while piece := inflater.decompress(rest, CHUNK_BYTES - len(pending)):
            pending, rest = pending + piece, inflater.unconsumed_tail
            if len(pending) == CHUNK_BYTES:
                yield pending
                pending = b""
    yield pending


@lru_cache
def _syntax_named(value: bytes) -> UID:
    return UID(value.rstrip(b"\0 ").decode())


def split_elements(
    encoded: Buffer, at: int, syntax: UID, tags: range = BEFORE_PIXELS
) -> tuple[Elements, int, bool]:
    """The outermost, where they end, and whether they are surely all. pydicom has no limits."""
    order = "<" if syntax.is_little_endian else ">"
    head, long = struct.Struct(order + "HH2sH").unpack_from, struct.Struct(order + "L").unpack_from
    item, size = struct.pack(order + "HH", 0xFFFE, 0xE000), len(encoded)
    vrs = {} if syntax.is_implicit_VR else VRS
    ends: list[int] = []  # of the sequences and items that are open
    elements: Elements = {}
    outer, outer_vr, start = None, b"", at
    are_all, furthest = True, min(at + SPLIT_BYTES, size)
    for _ in range(MOST_ELEMENTS):
        while ends and at >= ends[-1]:
            are_all &= at == ends.pop()
        if at > furthest:
            are_all = False
        elif outer is not None and not ends:
            elements[outer] = outer_vr, bytes(encoded[start:at])
        if at + 8 > size:
            return elements, size, are_all and at == size and not ends
        group, element, vr, length = head(encoded, at)
        tag = group << 16 | element
        if not ends and tag not in tags:
            return elements, at, are_all
        # A sequence of unknown VR holds implicit elements, even in an explicit data set.
        is_long = vrs.get(vr) if group != 0xFFFE else None
        at += 12 if is_long else 8
        if is_long is not False:
            (length,) = long(encoded, at - 4)
        if not ends:
            outer, outer_vr, start = tag, b"" if is_long is None else vr, at
        if tag in (ITEM_END, SEQUENCE_END):
            ends = ends[:-1]
        elif tag == PIXEL_DATA and length == UNDEFINED:  # an icon's fragments hold no elements
            at = max(encoded.find(struct.pack(order + "HHL", 0xFFFE, 0xE0DD, 0), at), at) + 8
        elif tag == ITEM or length == UNDEFINED or (length >= 8 and encoded[at : at + 4] == item):
            ends.append(size + 1 if length == UNDEFINED else at + length)
            if len(ends) > 2 * MOST_DEPTH:
                raise Refusal(f"Its sequences nest over {MOST_DEPTH} deep.")
        else:
            at += length
    raise Refusal(f"It has over {MOST_ELEMENTS:,} attributes.")
