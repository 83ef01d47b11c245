"""The patch classifier: the paper's nine convolutions in five blocks, with fewer channels."""

import torch
from torch import Tensor, nn

from dicom_io.volume import Array, Grid
from pipelines.runtime.resampling import Field, positions
from pipelines.runtime.unet import Layer
from pipelines.willis.anatomy import BIFURCATIONS

PATCH_SHAPE = (32, 32, 32)
PATCH_MM = 0.7
BLOCKS = ((8,), (16, 16), (32, 32), (48, 48), (64, 64))


def patches_at(image: Field, lps_mm: Array, spacing_mm: float = PATCH_MM) -> Tensor:
    grids = (Grid.axial(at, PATCH_SHAPE, spacing_mm) for at in lps_mm)
    return torch.stack([image.at(positions(grid, image.values.device)) for grid in grids])


class PatchClassifier(nn.Sequential):
    """(batch, 1, 32, 32, 32) to logits for each of BIFURCATIONS and, last, for none of them."""

    def __init__(self) -> None:
        layers: list[nn.Module] = [nn.GroupNorm(1, 1, affine=False)]  # a z-score of each patch
        inputs = 1
        for block in BLOCKS:
            for outputs in block:
                layers.append(Layer(inputs, outputs))
                inputs = outputs
            layers.append(nn.MaxPool3d(2))
        head = (nn.Linear(inputs, 128), nn.ReLU(), nn.Dropout(0.3))
        super().__init__(*layers, nn.Flatten(), *head, nn.Linear(128, len(BIFURCATIONS) + 1))
