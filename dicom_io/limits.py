"""The bounds on an encoded data set, checked before any library builds objects from it."""

import struct
import zlib
from collections.abc import Iterator
from io import BytesIO
from mmap import mmap

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pydicom.uid import UID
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

PIXEL_DATA, ITEM, ITEM_END, SEQUENCE_END = 0x7FE00010, 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
UNDEFINED = 0xFFFFFFFF
VRS = {vr.encode(): vr in EXPLICIT_VR_LENGTH_32 for vr in STANDARD_VR}


def read_bounded_header(file: bytes | mmap, most_bytes: int) -> Dataset:
    """All that comes before the pixels. Raises `Refusal` for an object past a limit."""
    if file[128:132] != b"DICM":
        raise Refusal("It is not a DICOM file.")
    opening = BytesIO(file[132:META_BYTES])
    meta = read_dataset(opening, False, True, stop_when=lambda tag, *_: tag.group != 2)
    syntax, start = meta.TransferSyntaxUID, 132 + opening.tell()
    if syntax.is_deflated:
        file, start = _inflated_start(file, start, most_bytes), 0
    encoded = file[start : _header_end(file, start, syntax)]
    return read_dataset(BytesIO(encoded), syntax.is_implicit_VR, syntax.is_little_endian)


def why_too_large(header: Dataset) -> str | None:
    keywords = ("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated")
    rows, columns, frames, samples, bits = (Frame(header).number(key) or 1 for key in keywords)
    if max(rows, columns) > LONGEST_SIDE:
        return f"It has over {LONGEST_SIDE} rows or columns."
    if rows * columns * frames * samples * bits / 8 > MOST_DECODED_BYTES:
        return "Its pixels would decode to over 2 GiB."
    return None


def _inflated_start(file: bytes | mmap, offset: int, most_bytes: int) -> bytes:
    start = bytearray()
    for count, chunk in enumerate(_inflate(file, offset)):
        if count * CHUNK_BYTES > most_bytes:
            raise Refusal(f"It inflates to over {most_bytes >> 20} MiB.")
        if len(start) < INFLATED_HEADER_BYTES:
            start += chunk
    return bytes(start)


def _inflate(deflated: bytes | mmap, offset: int) -> Iterator[bytes]:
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


def _header_end(encoded: bytes | mmap, at: int, syntax: UID) -> int:
    """Walks the elements without keeping any. pydicom would recurse, and has no limits."""
    order = "<" if syntax.is_little_endian else ">"
    head, short, long = (struct.Struct(order + layout) for layout in ("HH2s", "H", "L"))
    item, explicit = struct.pack(order + "HH", 0xFFFE, 0xE000), not syntax.is_implicit_VR
    ends: list[int] = []  # of the sequences and items that are open
    for _ in range(MOST_ELEMENTS):
        while ends and at >= ends[-1]:
            ends.pop()
        if at + 8 > len(encoded):
            return len(encoded)
        group, element, vr = head.unpack_from(encoded, at)
        tag = group << 16 | element
        if tag >= PIXEL_DATA and not ends:
            return at
        # A sequence of unknown VR holds implicit elements, even in an explicit data set.
        is_long = VRS.get(vr) if explicit and group != 0xFFFE else None
        size, offset = {None: (long, 4), False: (short, 6), True: (long, 8)}[is_long]
        (length,) = size.unpack_from(encoded, at + offset)
        at += offset + size.size
        if tag in (ITEM_END, SEQUENCE_END):
            ends = ends[:-1]
        elif tag == PIXEL_DATA and length == UNDEFINED:  # an icon's fragments hold no elements
            at = max(encoded.find(struct.pack(order + "HHL", 0xFFFE, 0xE0DD, 0), at), at) + 8
        elif tag == ITEM or length == UNDEFINED or (length >= 8 and encoded[at : at + 4] == item):
            ends.append(len(encoded) if length == UNDEFINED else at + length)
            if len(ends) > 2 * MOST_DEPTH:
                raise Refusal(f"Its sequences nest over {MOST_DEPTH} deep.")
        else:
            at += length
    raise Refusal(f"It has over {MOST_ELEMENTS:,} attributes.")
