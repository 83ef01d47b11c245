"""Finding the liver in a scan of any extent, and scoring its segments."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from dicom_io.errors import Refusal
from dicom_io.volume import Array, Grid, Volume, bounding_box
from pipelines.liver.checks import NO_LIVER
from pipelines.runtime.labelling import best_class
from pipelines.runtime.model import Model
from pipelines.runtime.resampling import Field, condense, positions

MARGIN_MM = 24
# The search goes through a long scan in runs of slices, so that its memory does not grow.
SEARCH_SLICES, SEARCH_OVERLAP = 128, 16
# The network's strides make it sensitive to where the grid falls. Two offset looks even that out.
LOOK_OFFSETS_VOXELS = (-2, 3)
NEIGHBOURS = np.ones((3, 3, 3), bool)


def segment_probabilities(volume: Volume, model: Model) -> Field:
    """Background and segments I to VIII, round the liver, at the model's spacing."""
    low, high = model.manifest.window
    image = condense(volume, (low, high), model.manifest.spacing_mm, model.device)
    grid = _grid_round(_find_liver(image, model), model, MARGIN_MM)
    lps_mm = positions(grid, model.device)
    looks = []
    for offset in LOOK_OFFSETS_VOXELS:
        affine = grid.affine.copy()
        affine[:3, 3] = grid.to_lps([offset] * 3)
        logits = model.logits(image.at(positions(Grid(grid.shape, affine), model.device)))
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


def _find_liver(image: Field, model: Model) -> Array:
    """The corners of the box round the largest thing that looks like liver."""
    body = (image.values[0] > 0.2).cpu().numpy()
    if not body.any():
        raise Refusal(NO_LIVER)
    grid = _grid_round(image.grid.crop(bounding_box(body)).corners_mm, model, 0)
    liver = np.zeros(grid.shape, bool)
    for start in range(0, max(len(liver) - SEARCH_OVERLAP, 1), SEARCH_SLICES - SEARCH_OVERLAP):
        box = (slice(start, start + SEARCH_SLICES), slice(None), slice(None))
        logits = model.logits(image.at(positions(grid.crop(box), model.device)))
        liver[box] |= (logits[1:].amax(dim=0) > logits[0]).cpu().numpy()
    if not liver.any():
        raise Refusal(NO_LIVER)
    return grid.crop(bounding_box(_largest_piece(liver))).corners_mm


def _grid_round(corners_mm: Array, model: Model, margin_mm: float) -> Grid:
    """An axial grid that the network can take, and that covers the corners."""
    spacing_mm, stride = model.manifest.spacing_mm, model.network.stride
    extent_mm = np.ptp(corners_mm, axis=0)[::-1] + 2 * margin_mm
    shape = np.ceil(extent_mm / spacing_mm / stride).astype(int) * stride
    return Grid.axial(corners_mm.mean(axis=0), tuple(shape.tolist()), spacing_mm)


def _largest_piece(mask: Array) -> Array:
    largest = np.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask)
        pieces, _ = ndimage.label(mask[box])
        largest[box] = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    return largest


def _on(tensor: Tensor, mask: Array) -> Tensor:
    return torch.from_numpy(mask).to(tensor.device)
