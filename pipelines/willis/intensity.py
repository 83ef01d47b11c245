"""A scanner's arbitrary units to the networks'. The unit is the brightest blood."""

import numpy as np
import torch
from torch import Tensor

from dicom_io.errors import NothingFound
from dicom_io.volume import Volume
from pipelines.manifest import Manifest
from pipelines.runtime.resampling import Field, condense

NO_ANGIOGRAM = (
    "No arteries of the circle of Willis could be followed. "
    "If this is a TOF of the head, review the source images."
)
# A fixed volume, not a percentile, so that neither the field of view nor skull stripping moves it.
BRIGHTEST_ML = 0.3


def condense_tof(scan: Volume, manifest: Manifest, device: torch.device) -> Field:
    sample = scan.voxels[:, ::2, ::2].ravel()
    rank = max(sample.size - int(BRIGHTEST_ML / scan.grid.voxel_ml / 4) - 1, 0)
    blood = float(np.partition(sample, rank)[rank])
    if not blood > 0:
        raise NothingFound(NO_ANGIOGRAM)
    low, high = manifest.window
    return condense(scan, (low * blood, high * blood), manifest.spacing_mm, device)


def network_input(condensed: Tensor) -> Tensor:
    """In place. The root spreads out the dim end, where the small arteries are."""
    return condensed.clamp_(0, 1).sqrt_()
