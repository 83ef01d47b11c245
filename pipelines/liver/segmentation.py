"""Finding the liver in a scan of any extent, and scoring its segments."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from dicom_io.errors import NothingFound
from dicom_io.volume import Array, Grid, Volume, bounding_box
from pipelines.liver.checks import NO_LIVER
from pipelines.runtime.labelling import best_class
from pipelines.runtime.model import Model
from pipelines.runtime.resampling import Field, condense, positions
from pipelines.runtime.search import covering_grid, foreground, logits_on
from pipelines.runtime.unet import UNet

MARGIN_MM = 18
# The network's strides make it sensitive to where the grid falls. Two offset looks even that out.
LOOK_OFFSETS_VOXELS = (-2, 3)
NEIGHBOURS = np.ones((3, 3, 3), bool)


def segment_probabilities(volume: Volume, model: Model[UNet]) -> Field:
    """Background and segments I to VIII, round the liver, at the model's spacing."""
    low, high = model.manifest.window
    image = condense(volume, (low, high), model.manifest.spacing_mm, model.device)
    corners_mm, centre_mm = _find_liver(image, model)
    grid = covering_grid(corners_mm, model.manifest.spacing_mm, model.network, MARGIN_MM, centre_mm)
    lps_mm = positions(grid, model.device)
    looks = []
    for offset in LOOK_OFFSETS_VOXELS:
        affine = grid.affine.copy()
        affine[:3, 3] = grid.to_lps([offset] * 3)
        logits = logits_on(Grid(grid.shape, affine), image, model.network)
        looks.append(Field(logits.softmax(dim=0), affine).at(lps_mm, padding="border"))
    return Field(torch.stack(looks).mean(dim=0), grid.affine)


def clean_scores(probabilities: Field) -> Field:
    """Scores whose best class gives one liver, with each segment in one piece."""
    segments = probabilities.values[1:].clone()
    liver = segments.sum(dim=0)
    organ = _largest_piece((liver > 0.5).cpu().numpy())
    labels = best_class(segments).cpu().numpy()
    for index, segment in enumerate(segments):
        own = organ & (labels == index)
        # An island goes to its second-best segment, so the liver keeps its volume.
        segment[_on(segment, own & ~_largest_piece(own))] = 0
    liver[_on(liver, ~ndimage.binary_dilation(organ, NEIGHBOURS))] = 0
    # A voxel that is surely liver stays liver, even where three segments dispute it.
    segments *= liver / segments.amax(dim=0).clamp(min=1e-12)
    return Field(torch.cat([1 - liver[None], segments]), probabilities.affine)


def _find_liver(image: Field, model: Model[UNet]) -> tuple[Array, Array]:
    """The largest thing that looks like liver: the corners of the box round it, and its centre."""
    body = (image.values[0] > 0.2).cpu().numpy()
    if not body.any():
        raise NothingFound(NO_LIVER)
    corners_mm = image.grid.crop(bounding_box(body)).corners_mm
    grid = covering_grid(
        corners_mm, model.manifest.spacing_mm, model.network, 0, corners_mm.min(axis=0)
    )
    liver = (foreground(grid, image, model.network).values[0] > 0).cpu().numpy()
    if not liver.any():
        raise NothingFound(NO_LIVER)
    organ = _largest_piece(liver)
    return grid.crop(bounding_box(organ)).corners_mm, grid.to_lps(np.argwhere(organ).mean(axis=0))


def _largest_piece(mask: Array) -> Array:
    largest = np.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask)
        pieces, _ = ndimage.label(mask[box])
        largest[box] = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    return largest


def _on(tensor: Tensor, mask: Array) -> Tensor:
    return torch.from_numpy(mask).to(tensor.device)
