"""What a result was made from, in eight bytes a slice, so that it can outlive the images.

It covers the geometry and the decoded pixels. So a copy in another transfer syntax, or with an
archive's own attributes added, is the same, and a corrected one is not.
"""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import numpy as np

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.frames import Frame, frames_of
from dicom_io.identity import Identity, contradict, identity_of
from dicom_io.pixels import stored_values
from dicom_io.stack import numbers
from dicom_io.volume import Array

ENTRY = struct.Struct("<II")  # which frame, and what it held
GEOMETRY = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}


def entry_for(frame: Frame, stored: Array) -> bytes:
    figures = [x for key, count in GEOMETRY.items() for x in numbers([frame], key, count)[0]]
    figures += [frame.number("RescaleSlope") or 1, frame.number("RescaleIntercept") or 0]
    text = " ".join(f"{round(x, 3) + 0.0}" for x in figures)
    pixels = np.ascontiguousarray(stored, stored.dtype.newbyteorder("<"))
    return ENTRY.pack(_key(frame), crc32(pixels.data, crc32(text.encode())))


def keys_in(fingerprint: bytes) -> set[int]:
    return {key for key, _ in ENTRY.iter_unpack(fingerprint)}


def keys_of(frames: Iterable[Frame]) -> set[int]:
    return set(map(_key, frames))


def is_corrected(paths: Sequence[Path], fingerprint: bytes, identity: Identity) -> bool:
    """Whether any frame of a result is among these files, and is no longer what or whose it was."""
    keys, entries = keys_in(fingerprint), set(ENTRY.iter_unpack(fingerprint))
    for path in paths:
        with suppress(Refusal):  # a damaged copy corrects nothing
            header = read_header(path)
            used = [frame for frame in frames_of(header) if _key(frame) in keys]
            # A result without a fingerprint may have used any of them.
            if (used or not keys) and contradict(identity, identity_of(header)):
                return True
            if any(ENTRY.unpack(entry_for(f, stored_values(f))) not in entries for f in used):
                return True
    return False


def _key(frame: Frame) -> int:
    return crc32(f"{frame.text('SOPInstanceUID')}/{frame.index}".encode(errors="replace"))
