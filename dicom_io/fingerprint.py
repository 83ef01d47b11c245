"""What a result was made from, in eight bytes a slice, so that it can outlive the images.

It covers the patient, the study, the geometry and the decoded pixels. So a copy in another transfer
syntax, or with an archive's own attributes added, is the same, and a corrected one is not.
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
from dicom_io.identity import identity_of
from dicom_io.pixels import stored_values
from dicom_io.stack import numbers
from dicom_io.volume import Array

ENTRY = struct.Struct("<II")  # which frame, and what it held
GEOMETRY = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2}


def entry_for(frame: Frame, stored: Array) -> bytes:
    figures = [x for key, count in GEOMETRY.items() for x in numbers([frame], key, count)[0]]
    figures += [frame.number("RescaleSlope") or 1, frame.number("RescaleIntercept") or 0]
    text = identity_of(frame.header) + " ".join(f"{round(x, 3) + 0.0}" for x in figures)
    pixels = np.ascontiguousarray(stored, stored.dtype.newbyteorder("<"))
    return ENTRY.pack(_key(frame), crc32(pixels.data, crc32(text.encode(errors="replace"))))


def keys_in(fingerprint: bytes) -> set[int]:
    return {key for key, _ in ENTRY.iter_unpack(fingerprint)}


def keys_of(frames: Iterable[Frame]) -> set[int]:
    return set(map(_key, frames))


def is_corrected(paths: Sequence[Path], fingerprint: bytes) -> bool:
    """Whether any frame of the fingerprint is among these files, and is no longer what it was."""
    keys, entries = keys_in(fingerprint), set(ENTRY.iter_unpack(fingerprint))
    for path in paths:
        with suppress(Refusal):  # a damaged copy corrects nothing
            for frame in frames_of(read_header(path)):
                if _key(frame) in keys and (
                    ENTRY.unpack(entry_for(frame, stored_values(frame))) not in entries
                ):
                    return True
    return False


def _key(frame: Frame) -> int:
    return crc32(f"{frame.text('SOPInstanceUID')}/{frame.index}".encode(errors="replace"))
