"""What a time-of-flight scan of given vessels might look like. The brightest blood is about 1."""

import numpy as np
import torch
from torch import Tensor

from dicom_io.volume import Grid
from pipelines.runtime.resampling import positions
from pipelines.willis.tubes import draw_tubes
from training.noise import blur, smooth_noise
from training.willis.growth import twig


class Scene:
    """A grid whose origin is the middle of the ring, and random fields on it."""

    def __init__(self, grid: Grid, device: torch.device, rng: np.random.Generator) -> None:
        self.grid, self.device, self.rng = grid, device, rng
        self.lps_mm = positions(grid, device)
        self.extent_mm = float(np.mean(grid.spacing_mm * grid.shape))

    def noise(self, grain_mm: float) -> Tensor:
        return smooth_noise(self.grid.shape, int(self.extent_mm / grain_mm) + 2, self.device)

    def radius(self, centre_mm: tuple[float, ...], radii_mm: tuple[float, ...]) -> Tensor:
        """1 on the surface of an ellipsoid near the given one."""
        centre = self.lps_mm.new_tensor(self.rng.normal(centre_mm, 4))
        radii = self.lps_mm.new_tensor(radii_mm * np.exp(self.rng.normal(0, 0.08, 3)))
        scaled = (self.lps_mm - centre) / radii
        return (scaled.square_() @ scaled.new_ones(3)).sqrt_()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability


def render(blood: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
    """The image of `blood` in a head, and where an artery could still be seen in it."""
    rng = scene.rng
    if scene.chance(0.6):  # turbulence leaves dark patches in wide vessels
        wide = (blur(blur(blood)) / 0.8).clamp(0, 1) ** 2
        blood = blood * (
            1 - wide * (scene.noise(rng.uniform(1.5, 5)) * rng.uniform(0, 0.6)).clamp(0, 0.7)
        )
    if scene.chance(0.5):  # laminar flow is slow at the wall
        blood = torch.minimum(blood, torch.lerp(blood, blur(blood), rng.uniform(0.3, 1)))
    level = float(np.exp(rng.uniform(np.log(0.05), np.log(0.4))))
    tissue, skull_depth = _tissue(level, scene)
    image = tissue * (1 - blood.clamp(0, 1)) + blood * (1 + level * rng.uniform(0, 0.5))
    image = image * (scene.noise(60) * rng.uniform(0, 0.2)).exp()
    if scene.chance(0.3):  # each slab is brightest where the blood enters it
        phase = (scene.lps_mm[..., 2] + rng.uniform(0, 40)) / rng.uniform(15, 40) % 1
        image = image * (1 - rng.uniform(0.05, 0.35) * phase)
    sigma = level * float(np.exp(rng.uniform(np.log(0.03), np.log(0.25))))
    image = _acquire(image, sigma, scene)

    visible = blur(blood) > 1.2 * sigma
    style = rng.random()
    if style < 0.15:  # stripped of its skull
        image = image * (skull_depth > 0)
    elif style < 0.4:  # the background set to zero, but for scraps of fat
        floor = min(level * rng.uniform(1.0, 2.2), max(level, 0.35)) + 2 * sigma
        kept = (image > floor).float()
        visible &= kept > 0
        if scene.chance(0.5):  # a mask made wider keeps a halo of tissue round each vessel
            image = image * (blur(blur(kept)) > rng.uniform(0.01, 0.2))
        else:
            image = (image - floor * rng.choice([0, 0.5, 1])) * (
                blur(kept) if scene.chance(0.5) else kept
            )
    return image.clamp_(min=0), visible & (image > 0)


def render_plain_scan(scene: Scene) -> Tensor:
    """A head with no angiogram in it, scaled as the pipeline would: its fat is about 1."""
    tissue, _ = _tissue(scene.rng.uniform(0.3, 0.8), scene)
    return _acquire(tissue.clamp(max=1.1), scene.rng.uniform(0.005, 0.05), scene)


def _tissue(level: float, scene: Scene) -> tuple[Tensor, Tensor]:
    """Brain at `level`, with fluid, veins, bone and fat; and the depth in mm inside the skull."""
    rng = scene.rng
    folds = scene.noise(rng.uniform(3, 12))
    tissue = (
        1
        + folds.mul(3).tanh() * rng.uniform(0, 0.2)
        + scene.noise(rng.uniform(1, 3)) * rng.uniform(0, 0.15)
    )
    lumps = scene.noise(rng.uniform(5, 16))
    sulci = (1 - lumps.abs() * rng.uniform(3, 12)).clamp_(min=0)
    tissue = level * tissue * (1 - sulci * rng.uniform(0, 0.7))
    fat = (
        min(level * rng.uniform(1, 3.5), 1.0)
        * (1 + 0.2 * folds)
        * (1 + rng.uniform(0, 0.25) * scene.noise(2))
    )
    if scene.chance(0.5):  # marrow and fat at the skull base, in lumps and sheets
        edge = (scene.noise(rng.uniform(6, 16)) + 0.2 * folds - rng.uniform(0.3, 1)) * rng.uniform(
            3, 12
        )
        tissue = torch.lerp(tissue, fat * rng.choice([0.1, 0.7, 0.7]), edge.clamp_(0, 1))
    depth_mm = 75 * (1 - scene.radius((0, 18, 8), (68, 88, 72))) + lumps
    bone_mm, scalp_mm = rng.uniform(4, 8), rng.uniform(2, 8)
    for start_mm, value in (
        (0, level * 0.2),
        (bone_mm / 3, fat * rng.uniform(0, 0.8)),
        (2 * bone_mm / 3, level * 0.2),
        (bone_mm, fat),
        (bone_mm + scalp_mm, 0.0),
    ):
        if depth_mm.min() < -start_mm:
            tissue = tissue + (-depth_mm - start_mm).clamp_(0, 1) * (value - tissue)
    for out in (1, -1) if scene.grid.corners_mm[:, 1].min() < -20 else ():
        orbit = scene.radius((29 * out, -48, -14), (15, 22, 14))
        tissue = torch.lerp(tissue, fat * (1 - 0.7 * sulci), ((1 - orbit) * 12).clamp_(0, 1))
    if scene.chance(0.5):
        tissue = tissue + _veins(scene) * level * rng.uniform(0.1, 0.6)
    return tissue.clamp_(min=0), depth_mm


def _veins(scene: Scene) -> Tensor:
    rng = scene.rng
    starts = scene.grid.to_lps(rng.uniform(0, scene.grid.shape, (int(scene.extent_mm / 12) + 1, 3)))
    courses = np.concatenate(
        [twig(at, rng.normal(size=3), 35, rng.uniform(0.8, 3), rng) for at in starts]
    )
    return draw_tubes(np.column_stack([courses, np.ones(len(courses))]), scene.grid, scene.device)[
        0
    ]


def _acquire(image: Tensor, sigma: float, scene: Scene) -> Tensor:
    """The blur of voxels up to 1 mm wide, coarsest across the slices, and Rician noise."""
    rng = scene.rng
    in_plane_mm = rng.uniform(0.25, 0.9)
    voxel_mm = np.array([rng.uniform(max(in_plane_mm, 0.5), 1.3), in_plane_mm, in_plane_mm])
    noise = torch.randn(2, *image.shape, device=scene.device)
    both = torch.cat([image[None], noise])
    for axis, variance in enumerate((0.5 * voxel_mm / scene.grid.spacing_mm) ** 2):
        passes = int(np.ceil(2 * variance))
        for _ in range(passes):
            both = torch.lerp(both, blur(both, (axis + 1,)), 2 * variance / passes)
    if scene.chance(0.3):  # the ringing of a sharp reconstruction
        both = torch.lerp(both, blur(both, (2, 3)), -rng.uniform(0, 0.8))
    noise = both[1:] * (sigma / both[1].std())
    return torch.hypot(both[0] + noise[0], noise[1])
