"""Vessels drawn from their centrelines, for the phantom and for training."""

import numpy as np
import torch
from torch import Tensor

from dicom_io.volume import Array, Grid

STEP_MM = 0.4  # between the points of a centreline, for a wall without beads
BALL_VOXELS = 2**21


def draw_tubes(points: Array, grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """`points` are rows of (x, y, z, radius, brightness).

    Returns the signal, with partial volume, and the depth in mm below the nearest wall. A tube too
    thin for the grid is drawn wider and dimmer, so that it stays in one piece.
    """
    voxel_mm = float(np.prod(grid.spacing_mm) ** (1 / 3))
    radii_mm = np.maximum(points[:, 3], 0.85 * voxel_mm)
    brightness = points[:, 4] * (points[:, 3] / radii_mm) ** 2
    indices = grid.to_index(points[:, :3])
    reach = np.ceil((radii_mm + voxel_mm / 2) / grid.spacing_mm.min()).astype(int)
    near = ((indices > -reach[:, None]) & (indices < np.add(grid.shape, reach[:, None]))).all(
        axis=1
    )
    # Wide balls overlap so much that a fraction of them gives the same wall.
    near &= np.arange(len(points)) % np.maximum(radii_mm // (2 * STEP_MM), 1) == 0
    signal = torch.zeros(int(np.prod(grid.shape)), device=device)
    depth_mm = torch.full_like(signal, -voxel_mm)
    for size in np.unique(reach[near]):
        chosen = np.flatnonzero(near & (reach == size))
        for part in np.array_split(chosen, len(chosen) * (2 * size + 1) ** 3 // BALL_VOXELS + 1):
            centres, radii, levels = (
                signal.new_tensor(values[part]) for values in (indices, radii_mm, brightness)
            )
            at, distances_mm = _around(centres, int(size), grid)
            inside_mm = radii[:, None] - distances_mm
            filled = (inside_mm / voxel_mm + 0.5).clamp_(0, 1) * levels[:, None]
            signal.scatter_reduce_(0, at, filled.flatten(), "amax")
            depth_mm.scatter_reduce_(0, at, inside_mm.flatten(), "amax")
    return signal.view(grid.shape), depth_mm.view(grid.shape)


def _around(centres: Tensor, reach: int, grid: Grid) -> tuple[Tensor, Tensor]:
    """The flat numbers of the voxels in a cube round each centre, and (centres, voxels) mm."""
    offsets = torch.arange(-reach, reach + 1, device=centres.device)
    at, squares = torch.zeros(1, dtype=torch.long, device=centres.device), centres.new_zeros(1)
    for axis, (size, spacing_mm) in enumerate(zip(grid.shape, grid.spacing_mm, strict=True)):
        shape = [len(centres), 1, 1, 1]
        shape[axis + 1] = -1
        line = (centres[:, axis, None].round().long() + offsets).clamp_(0, size - 1)
        at = at * size + line.view(shape)
        squares = squares + (((line - centres[:, axis, None]) * spacing_mm) ** 2).view(shape)
    return at.flatten(), squares.sqrt_().flatten(1)
