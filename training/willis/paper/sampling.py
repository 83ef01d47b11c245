"""The paper's tiles, patches and folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dicom_io.errors import HilumError
from dicom_io.volume import Array, Grid
from pipelines.runtime.resampling import positions
from pipelines.willis.anatomy import MIRRORED_BIFURCATIONS
from pipelines.willis.classifier import patches_at
from pipelines.willis.paper.network import TILE_SHAPE
from training.willis.patches import OTHER, SiteScan

TILES_ON_VESSELS, TILES_ELSEWHERE = 70, 30
MIRRORED_CLASS = [*MIRRORED_BIFURCATIONS, OTHER]


def tile_centres_mm(scan: SiteScan, rng: np.random.Generator) -> Array:
    """(100, 3): 70 on a vessel, and then 30 that are not."""
    mask, grid = scan.example.labels, scan.example.image.grid
    vessels = rng.choice(mask.values[0].nonzero().cpu().numpy(), TILES_ON_VESSELS)
    anywhere = grid.to_lps(rng.uniform(0, np.subtract(grid.shape, 1), (10 * TILES_ELSEWHERE, 3)))
    elsewhere = anywhere[np.argsort(mask.at_points(anywhere)[0], kind="stable")[:TILES_ELSEWHERE]]
    return np.concatenate([mask.grid.to_lps(vessels), elsewhere])


def tile_at(scan: SiteScan, centre_mm: Array, spacing_mm: float) -> tuple[Tensor, Tensor]:
    """The image (1, D, H, W), and 1 where it is artery (D, H, W)."""
    image, mask = scan.example.image, scan.example.labels
    lps_mm = positions(Grid.axial(centre_mm, TILE_SHAPE, spacing_mm), image.values.device)
    return image.at(lps_mm), (mask.at(lps_mm)[0] > 0.5).long()


class PatchSet(NamedTuple):
    images: Tensor  # (patches, 1, 32, 32, 32)
    classes: Array
    patients: Array

    @staticmethod
    def of(scans: Sequence[SiteScan], spacing_mm: float, others_a_scan: int) -> "PatchSet":
        rng, images, classes, patients = np.random.default_rng(0), [], [], []
        for scan in scans:
            named = np.flatnonzero(np.isfinite(scan.landmarks).all(axis=1))
            others = rng.permutation(scan.other_junctions)[:others_a_scan]
            centres_mm = np.concatenate([scan.landmarks[named], others])
            images.append(patches_at(scan.example.image, centres_mm, spacing_mm))
            classes += [*named, *[OTHER] * len(others)]
            patients += [scan.example.patient] * len(centres_mm)
        return PatchSet(torch.cat(images), np.array(classes), np.array(patients))

    def part(self, chosen: Array) -> "PatchSet":
        return PatchSet(
            self.images[torch.from_numpy(chosen)], self.classes[chosen], self.patients[chosen]
        )

    def batch(self, size: int, mirror: bool, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A patch that is mirrored shows the bifurcation of the other side."""
        images, classes, _ = self.part(rng.integers(len(self.classes), size=size))
        flipped = (rng.random(size) < 0.5) & mirror
        images[torch.from_numpy(flipped)] = images[torch.from_numpy(flipped)].flip(-1)
        classes = np.where(flipped, np.take(MIRRORED_CLASS, classes), classes)
        return images, torch.tensor(classes, device=images.device)

    def folds(self, count: int) -> Array:
        """The fold of each patch. Patients with like classes are dealt out in turn."""
        people = sorted(set(self.patients.tolist()))
        if len(people) < count:
            raise HilumError(f"{count} folds need {count} patients, and there are {len(people)}.")
        rarest_first = np.argsort(np.bincount(self.classes, minlength=OTHER + 1))
        people.sort(key=lambda p: np.isin(rarest_first, self.classes[self.patients == p]).tolist())
        return np.array([people.index(patient) % count for patient in self.patients])
