"""The contrast phase, from the liver's own look."""

import numpy as np
import torch
from scipy import ndimage

from dicom_io.volume import Volume, bounding_box
from pipelines.liver.choice import Phase
from pipelines.runtime.resampling import condense

SPACING_MM = 3.0
WINDOW_HU = (-100, 400)
# No unenhanced tissue or blood is this bright.
ENHANCED_HU = 85
FILLED_VEIN_HU, VEIN_OVER_LIVER_HU = 115, 20


def phase_of(scan: Volume, labels: Volume) -> tuple[Phase, float]:
    """Also the liver's median HU.

    The portal vein fills before the liver does, and the hepatic veins, near the dome, only after.
    """
    box, cpu, (low, high) = bounding_box(labels.voxels), torch.device("cpu"), WINDOW_HU
    image = condense(scan.crop(box), WINDOW_HU, SPACING_MM, cpu)
    inside = condense(labels.crop(box), (0, 1), SPACING_MM, cpu).values[0].numpy() > 0.99
    core = np.argwhere(ndimage.binary_erosion(inside, iterations=2))
    if not len(core):
        return Phase.UNCLEAR, 0
    hu = image.values[0].numpy()[tuple(core.T)] * (high - low) + low
    heights_mm = image.grid.to_lps(core)[:, 2]
    liver_hu = float(np.median(hu))
    upper_veins_hu = np.percentile(hu[heights_mm >= np.percentile(heights_mm, 65)], 99)
    if liver_hu >= ENHANCED_HU or upper_veins_hu >= max(
        FILLED_VEIN_HU, liver_hu + VEIN_OVER_LIVER_HU
    ):
        return Phase.PORTAL, liver_hu
    brightest_hu = np.percentile(hu, 99.8)
    if brightest_hu < ENHANCED_HU:
        return Phase.UNENHANCED, liver_hu
    early = brightest_hu > FILLED_VEIN_HU and upper_veins_hu < liver_hu + VEIN_OVER_LIVER_HU
    return Phase.ARTERIAL if early else Phase.UNCLEAR, liver_hu
