"""Random training patches: a few patients, made to look like many."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from dicom_io.volume import Array, Grid
from pipelines.manifest import Manifest
from pipelines.runtime.resampling import positions
from training.cache import Example
from training.liver.appearance import draw_head, vary_appearance
from training.noise import smooth_noise

PATCH_SHAPE = (64, 80, 80)
BATCH_SIZE = 2
SHARE_ON_LIVER = 0.88
SHARE_OF_HEADS = 0.02


class Patches:
    def __init__(self, examples: Sequence[Example], manifest: Manifest) -> None:
        self.examples = examples
        self.manifest = manifest
        # One person scanned five times is worth more than one scan, and less than five people.
        scans_of = Counter(example.patient for example in examples)
        self.weights = np.array([scans_of[example.patient] ** -0.7 for example in examples])
        self.lengths = np.array([np.ptp(e.image.grid.corners_mm[:, 2]) for e in examples])

    def __call__(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Images (batch, 1, D, H, W) and labels (batch, D, H, W)."""
        images, labels = zip(*(self._patch(rng) for _ in range(BATCH_SIZE)), strict=True)
        return torch.stack(images)[:, None], torch.stack(labels).long()

    def _patch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        example, centre_mm = self._place(rng)
        spacing_mm = self.manifest.spacing_mm
        lps_mm = _deformed_positions(centre_mm, spacing_mm, example.image.values.device, rng)
        labels = example.labels.at(lps_mm, mode="nearest")[0]
        low, high = self.manifest.window
        hu = example.image.at(lps_mm)[0] * (high - low) + low
        if rng.random() < SHARE_OF_HEADS:
            hu, labels = draw_head(lps_mm - lps_mm.mean(dim=(0, 1, 2)), low, rng), labels * 0
        hu = vary_appearance(hu, labels > 0, spacing_mm, low, rng)
        image = ((hu - low) / (high - low)).clamp_(0, 1)
        for end in (slice(0, rng.integers(1, 20)), slice(-rng.integers(1, 20), None)):
            if rng.random() < 0.12:  # the scan ends here
                image[end] = labels[end] = 0
        return image, labels

    def _place(self, rng: np.random.Generator) -> tuple[Example, Array]:
        on_liver = rng.random() < SHARE_ON_LIVER
        # Away from the liver, the long scans have the most to teach: chest and pelvis.
        weights = self.weights if on_liver else self.lengths**3
        example = self.examples[rng.choice(len(weights), p=weights / weights.sum())]
        if on_liver:
            return example, example.labels.grid.corners_mm.mean(axis=0) + rng.normal(0, 20, 3)
        corners = example.image.grid.corners_mm
        reach_mm = np.ptp(corners, axis=0) * (0.25, 0.15, 0.5)
        return example, corners.mean(axis=0) + rng.uniform(-reach_mm, reach_mm)


def _deformed_positions(
    centre_mm: Array, spacing_mm: float, device: torch.device, rng: np.random.Generator
) -> Tensor:
    """(D, H, W, 3) positions of a turned, stretched and bent patch. Never a mirrored one."""
    # Labellers cut upper from lower segments on an axial slice, so tilts stay small.
    turn = Rotation.from_euler("xyz", rng.normal(0, (4, 4, 10)), degrees=True).as_matrix()
    stretch = np.diag(np.exp(rng.normal(0, 0.07) + rng.normal(0, (0.08, 0.08, 0.11))))
    shear = np.eye(3)
    shear[:2, 2] = rng.normal(0, 0.1, 2)
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = turn @ stretch @ shear, centre_mm
    upright = Grid.axial(np.zeros(3), PATCH_SHAPE, spacing_mm)
    lps_mm = positions(Grid(PATCH_SHAPE, motion @ upright.affine), device)
    coarse = tuple(size // 4 for size in PATCH_SHAPE)
    bend_mm = torch.stack(
        [
            smooth_noise(coarse, 4, device) * rng.uniform(0, 12) * share
            + smooth_noise(coarse, 8, device) * rng.uniform(0, 4) * share
            for share in (1, 1, 0.5)
        ]
    )
    bend_mm = functional.interpolate(bend_mm[None], PATCH_SHAPE, mode="trilinear")[0]
    return lps_mm + bend_mm.movedim(0, -1)
