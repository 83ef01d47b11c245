"""Moving voxels between grids, on any device. Training and inference both go through here."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from dicom_io.volume import Array, Box, Grid, Volume

# Work on this many source voxels at a time: it bounds memory, and stays in the CPU's cache.
SLAB_VOXELS = 2**20


@dataclass(frozen=True, eq=False)
class Field:
    """`values` (channels, slices, rows, columns) on a device, placed by `affine` as in `Grid`."""

    values: Tensor
    affine: Array

    @property
    def grid(self) -> Grid:
        return Grid(tuple(self.values.shape[1:]), self.affine)

    def at(self, lps_mm: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
        """Values (channels, D, H, W) at positions (D, H, W, 3)."""
        shape = np.array(self.grid.shape)
        to_unit = np.diag([*(2 / shape), 1.0])
        to_unit[:3, 3] = 1 / shape - 1
        # grid_sample counts axes in the reverse of the array's order.
        matrix = lps_mm.new_tensor((to_unit @ np.linalg.inv(self.affine))[[2, 1, 0]])
        unit = functional.linear(lps_mm, matrix[:, :3], matrix[:, 3])
        values = self.values.float()
        return functional.grid_sample(values[None], unit[None], mode, padding, False)[0]

    def at_points(self, lps_mm: Array) -> Array:
        """Values (channels, n) at positions (n, 3)."""
        points = self.values.new_tensor(lps_mm, dtype=torch.float32)
        return self.at(points[None, None])[:, 0, 0].cpu().numpy()


def positions(grid: Grid, device: torch.device) -> Tensor:
    """(D, H, W, 3): the LPS position of every voxel."""
    affine = torch.tensor(grid.affine[:3], dtype=torch.float32, device=device)
    slices, rows, columns = (
        torch.arange(size, device=device)[:, None] * affine[:, axis]
        for axis, size in enumerate(grid.shape)
    )
    return (slices + affine[:, 3])[:, None, None] + (rows[:, None] + columns)


def slabs(grid: Grid, multiple: int = 1) -> Iterator[Box]:
    """Cut a grid into runs of whole slices, a `multiple` of them at a time."""
    depth = multiple * max(1, SLAB_VOXELS // (multiple * grid.shape[1] * grid.shape[2]))
    for start in range(0, grid.shape[0], depth):
        yield (slice(start, start + depth), slice(None), slice(None))


def condense(
    volume: Volume, window: tuple[float, float], spacing_mm: ArrayLike, device: torch.device
) -> Field:
    """Map `window` to 0..1, clip, and average blocks of voxels to about `spacing_mm`.

    Clipping comes first, as it did for the training scans. Averaging keeps the noise of a
    thin-slice scan from aliasing into the coarse grid.
    """
    low, high = window
    grid = volume.grid
    block = np.clip(np.round(np.divide(spacing_mm, grid.spacing_mm)), 1, grid.shape).astype(int)
    coarse, done = grid.coarsened(block), 0
    values = torch.empty(1, *coarse.shape, device=device)
    for box in slabs(grid, int(block[0])):
        slab = torch.from_numpy(volume.voxels[box].astype(np.float32, order="C"))
        slab = slab.to(device).clamp_(low, high)[None]
        if block.max() > 1:
            kernel = np.minimum(block, slab.shape[1:]).tolist()
            slab = functional.avg_pool3d(slab, kernel, ceil_mode=True)
        torch.div(slab.sub_(low), high - low, out=values[:, done : done + slab.shape[1]])
        done += slab.shape[1]
    return Field(values, coarse.affine)
