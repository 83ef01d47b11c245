"""Voxels together with their place in the patient."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of an array lie.

    `affine` (4, 4) takes an index in the array's own order, (slice, row, column, 1), to the
    centre of that voxel in patient LPS millimetres: +x is left, +y posterior, +z superior.
    """

    shape: tuple[int, ...]
    affine: Array

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def corners_mm(self) -> Array:
        """(8, 3): the outer corners of the outermost voxels."""
        return self.to_lps(list(product(*((-0.5, size - 0.5) for size in self.shape))))

    def to_lps(self, indices: ArrayLike) -> Array:
        """(..., 3) array indices to (..., 3) positions."""
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, lps_mm: ArrayLike) -> Array:
        """(..., 3) positions to (..., 3) fractional array indices."""
        return (np.asarray(lps_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def depth_mm(self, lps_mm: ArrayLike) -> Array:
        """How far (..., 3) positions lie inside the nearest face. Negative outside."""
        indices = self.to_index(lps_mm) + 0.5
        return (np.minimum(indices, self.shape - indices) * self.spacing_mm).min(axis=-1)

    def crop(self, box: Box) -> "Grid":
        ranges = [range(size)[part] for size, part in zip(self.shape, box, strict=True)]
        affine = self.affine.copy()
        affine[:3, 3] = self.to_lps([part.start for part in ranges])
        return Grid(tuple(len(part) for part in ranges), affine)

    def coarsened(self, block: Array) -> "Grid":
        """The grid with one voxel for each `block` (slices, rows, columns) of this one's."""
        scaling = np.diag([*block, 1.0])
        scaling[:3, 3] = (block - 1) / 2
        shape = np.ceil(np.array(self.shape) / block).astype(int)
        return Grid(tuple(shape.tolist()), self.affine @ scaling)

    def box_around(self, lps_mm: Array) -> Box:
        """The part of this grid that covers the (n, 3) positions."""
        indices = self.to_index(lps_mm)
        starts = np.clip(np.floor(indices.min(axis=0)), 0, self.shape)
        stops = np.clip(np.ceil(indices.max(axis=0)) + 1, 0, self.shape)
        return tuple(slice(int(a), int(b)) for a, b in zip(starts, stops, strict=True))

    @staticmethod
    def axial(centre_mm: ArrayLike, shape: tuple[int, ...], spacing_mm: ArrayLike) -> "Grid":
        """A grid whose slices run to the head, rows to the back and columns to the left."""
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[::-1] * np.asarray(spacing_mm)
        affine[:3, 3] = centre_mm - affine[:3, :3] @ ((np.array(shape) - 1) / 2)
        return Grid(shape, affine)


@dataclass(frozen=True, eq=False)
class Volume:
    """`voxels` (slices, rows, columns), placed by `affine` as in `Grid`."""

    voxels: Array
    affine: Array
    # What the scanner resolved along each axis, where that is known: it may exceed the spacing.
    acquired_mm: tuple[float, float, float] = (0, 0, 0)

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape, self.affine)

    def crop(self, box: Box) -> "Volume":
        return Volume(self.voxels[box], self.grid.crop(box).affine, self.acquired_mm)

    def reversed(self) -> "Volume":
        """The same voxels at the same places, with the last slice first."""
        affine = self.affine * (-1, 1, 1, 1)
        affine[:3, 3] = self.grid.to_lps([len(self.voxels) - 1, 0, 0])
        return Volume(self.voxels[::-1], affine, self.acquired_mm)


def bounding_box(mask: Array) -> Box:
    """The smallest box that holds every non-zero voxel. There must be one."""
    plane = np.asarray(mask.any(axis=0))
    profiles = (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))
    return tuple(slice(int(hit[0]), int(hit[-1]) + 1) for hit in map(np.flatnonzero, profiles))
