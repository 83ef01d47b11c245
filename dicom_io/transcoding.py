"""Stored objects and frames, as a web client asks for them."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, dcmwrite, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array


def stored_frames(header: Dataset, indices: Sequence[int]) -> Iterator[bytes]:
    """Of a little endian object from `read_header`, without reading the other frames."""
    pixels = header.get_item("PixelData", keep_deferred=True)
    assert isinstance(pixels, RawDataElement)
    bits = header.Rows * header.Columns * header.SamplesPerPixel * header.BitsAllocated
    with Path(header.filename).open("rb") as file:
        for index in indices:
            if header.file_meta.TransferSyntaxUID.is_encapsulated:
                file.seek(pixels.value_tell)
                count = int(header.get("NumberOfFrames") or 1)
                yield get_frame(file, index, number_of_frames=count)
                continue
            # The frames of a binary SEG follow each other with no regard for bytes.
            start, shift = divmod(index * bits, 8)
            file.seek(pixels.value_tell + start)
            content = file.read((shift + bits + 7) // 8)
            if bits % 8:
                unpacked = np.unpackbits(np.frombuffer(content, np.uint8), bitorder="little")
                content = np.packbits(unpacked[shift : shift + bits], bitorder="little").tobytes()
            yield content


def decoded_frames(path: Path, index: int | None) -> bytes:
    """One frame or all, as little endian bytes."""
    values = pixel_array(dcmread(path), index=index, raw=True)
    return values.astype(values.dtype.newbyteorder("<")).tobytes()


def as_explicit(path: Path) -> bytes:
    dataset, encoded = dcmread(path), BytesIO()
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        dataset.decompress(generate_instance_uid=False)
    elif not syntax.is_little_endian and "PixelData" in dataset:
        dataset.PixelData = decoded_frames(path, None)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dcmwrite(encoded, dataset, enforce_file_format=True)
    return encoded.getvalue()
