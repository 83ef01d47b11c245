"""Smooth noise and blur, for synthesis."""

import torch
from torch import Tensor
from torch.nn import functional


def smooth_noise(shape: tuple[int, ...], knots: int, device: torch.device) -> Tensor:
    """Noise of about unit size that turns `knots` times along each axis."""
    noise = torch.randn(1, 1, knots, knots, knots, device=device)
    return functional.interpolate(noise, shape, mode="trilinear", align_corners=True)[0, 0]


def blur(values: Tensor, axes: tuple[int, ...] = (0, 1, 2)) -> Tensor:
    """By the kernel (1, 2, 1), whose variance is half a voxel squared."""
    for axis in axes:
        values = (values.roll(1, axis) + 2 * values + values.roll(-1, axis)) / 4
    return values
