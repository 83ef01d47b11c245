"""The pixels of a stack, decoded and rescaled."""

from collections.abc import Callable

import numpy as np
from pydicom.pixels import pixel_array

from dicom_io.acquisition import acquired_mm
from dicom_io.errors import Refusal
from dicom_io.frames import Frame
from dicom_io.stack import Stack
from dicom_io.volume import Array, Volume

AIR_HU = -1024


def read_volume(stack: Stack, seen: Callable[[Frame, Array], None] = lambda *_: None) -> Volume:
    """Voxels in the modality's units, HU for a CT: int16 where that holds them, else float32.

    `seen` is shown each frame's stored values, so that nobody need decode them again.
    """
    voxels: Array = np.empty((len(stack.frames), *stack.grid.shape[1:]), np.int16)
    for index, frame in enumerate(stack.frames):
        seen(frame, stored := stored_values(frame))
        with np.errstate(invalid="ignore"):
            voxels[index] = plane = _in_units(frame, stored)
        if voxels.dtype == np.int16 and not np.array_equal(voxels[index], plane):
            voxels = voxels.astype(np.float32)
            voxels[index] = plane
    thickness_mm, *in_plane_mm = acquired_mm(stack.frames[0], stack.grid.spacing_mm.tolist())
    # A thickness of more than two steps is a mistake, or a slab's.
    thickness_mm = max(thickness_mm * (thickness_mm < 2.1 * stack.step_mm), stack.step_mm)
    acquired = (thickness_mm, in_plane_mm[0], in_plane_mm[1])
    return Volume(voxels if stack.is_even else _evened(voxels, stack), stack.grid.affine, acquired)


def stored_values(frame: Frame) -> Array:
    header = frame.header
    try:
        unread = header.get_item("PixelData", keep_deferred=True)
        values = pixel_array(header, index=frame.index).reshape(header.Rows, header.Columns)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each decoder has errors of its own
        syntax = header.file_meta.get("TransferSyntaxUID")
        raise Refusal(
            f"The pixels of {frame.file} are truncated, or cannot be decoded as "
            f"{syntax.name if syntax else 'an unstated syntax'}. Send the series again."
        ) from error
    if frame.index is None:
        header["PixelData"] = unread  # the bytes go back to being on disk alone
    return values


def _in_units(frame: Frame, stored: Array) -> Array:
    """Padding becomes air, or zero."""
    plane, (slope, intercept) = stored.astype(np.float32), _rescale(frame)
    if slope != 1:
        plane *= slope
    plane += intercept
    if (padding := _padding(frame, stored)) is not None:
        plane[padding] = AIR_HU if frame.text("Modality") == "CT" else 0
    return plane


def _evened(voxels: Array, stack: Stack) -> Array:
    even = np.empty(stack.grid.shape, np.float32)
    frames = np.interp(np.arange(len(even)), stack.planes, np.arange(len(voxels)))
    for plane, at in zip(even, frames, strict=True):
        below = min(int(at), len(voxels) - 2)
        low, high = voxels[below : below + 2].astype(np.float32)
        plane[:] = low + np.float32(at - below) * (high - low)
    return even


def _rescale(frame: Frame) -> tuple[float, float]:
    slope, intercept = frame.number("RescaleSlope"), frame.number("RescaleIntercept")
    if frame.text("Modality") != "CT":
        return slope or 1, intercept or 0
    # Without its rescale, a CT could be a thousand HU off.
    if not slope or intercept is None:
        raise Refusal("A slice has no valid Rescale Slope and Intercept, so its units are unknown.")
    return slope, intercept


def _padding(frame: Frame, stored: Array) -> Array | None:
    value = frame.get("PixelPaddingValue")
    if not isinstance(value, int):
        return None
    limit = frame.get("PixelPaddingRangeLimit")
    # Scanners write a signed value as unsigned, and the reverse. The bits are what count.
    low, high = np.sort(
        np.array([value, limit if isinstance(limit, int) else value]).astype(stored.dtype)
    )
    padding = stored == low if low == high else (stored >= low) & (stored <= high)
    # Padding lies outside the field. A value that tissue can have too, such as 0, is no padding
    # unless it is at the rim.
    return padding if padding[0, 0] or padding[-1, -1] or padding[0, -1] or padding[-1, 0] else None
