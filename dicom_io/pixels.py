"""The pixels of a stack, decoded and rescaled."""

import math
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import pixel_array

from dicom_io.acquisition import acquired_mm
from dicom_io.errors import Refusal
from dicom_io.stack import Stack
from dicom_io.volume import Array, Volume


def read_volume(stack: Stack) -> Volume:
    """float32 voxels in the modality's units: HU for a CT. The headers give up their pixels."""
    voxels = np.empty(stack.grid.shape, np.float32)
    for plane, header in zip(voxels, stack.headers, strict=True):
        plane[:] = _decode(header)
        slope, intercept = _rescale(header)
        if slope != 1:
            plane *= slope
        plane += intercept
        del header.PixelData
    acquired = acquired_mm(stack.headers[0], stack.grid.spacing_mm.tolist())
    return Volume(voxels, stack.grid.affine, acquired)


def _decode(header: Dataset) -> Array:
    try:
        return pixel_array(header).reshape(header.Rows, header.Columns)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each decoder has errors of its own
        syntax = header.file_meta.get("TransferSyntaxUID")
        raise Refusal(
            f"The pixels of {Path(header.filename).name} are truncated, or cannot be decoded as "
            f"{syntax.name if syntax else 'an unstated syntax'}. Send the series again."
        ) from error


def _rescale(header: Dataset) -> tuple[float, float]:
    # Without its rescale, a CT could be a thousand HU off.
    defaults = (math.nan, math.nan) if header.get("Modality") == "CT" else (1, 0)
    try:
        slope = float(header.get("RescaleSlope", defaults[0]))
        intercept = float(header.get("RescaleIntercept", defaults[1]))
    except (TypeError, ValueError):
        slope = intercept = math.nan
    if slope == 0 or not math.isfinite(slope + intercept):
        raise Refusal("A slice has no valid Rescale Slope and Intercept, so its units are unknown.")
    return slope, intercept
