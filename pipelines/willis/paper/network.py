"""The paper's networks: a plain 3D U-Net, and one patch classifier for each fold."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from dicom_io.errors import HilumError
from pipelines.manifest import Manifest
from pipelines.runtime.unet import Layer
from pipelines.willis.paper.classifiers import CLASSIFIERS, build_classifier

ARCHITECTURE = "unet+patch"
TILE_SHAPE = (64, 64, 64)
MOST_LEVELS = 6


class PlainUNet(nn.Module):
    """(batch, 1, D, H, W) to the log-odds of artery, in the same shape."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(_twice(*pair) for pair in pairwise([1, *channels]))
        self.up = nn.ModuleList(_twice(fine + coarse, fine) for fine, coarse in pairwise(channels))
        self.head = nn.Conv3d(channels[0], 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for down in self.down:
            levels.append(down(nn.functional.max_pool3d(levels[-1], 2) if levels else image))
        features = levels.pop()
        for level in reversed(range(len(levels))):
            features = nn.functional.interpolate(features, scale_factor=2.0)
            features = self.up[level](torch.cat([levels.pop(), features], dim=1))
        return self.head(features)


class PaperNetworks(nn.Module):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        kind, width = manifest.choice("classifier", list(CLASSIFIERS)), manifest.number("width", 1)
        folds = manifest.number("folds", 5)
        if folds % 1 or len(manifest.channels) > MOST_LEVELS:
            raise HilumError(
                f"A model should have whole folds, and at most {MOST_LEVELS} channels."
            )
        self.vessels = PlainUNet(manifest.channels)
        self.classifiers = nn.ModuleList(build_classifier(kind, width) for _ in range(int(folds)))

    def classify(self, patches: Tensor) -> Tensor:
        """The folds' mean probabilities (patches, CLASSES)."""
        folds = [probabilities_of(classifier, patches) for classifier in self.classifiers]
        return torch.stack(folds).mean(dim=0)


def probabilities_of(classifier: nn.Module, patches: Tensor) -> Tensor:
    return torch.cat([classifier(batch).softmax(dim=1) for batch in patches.split(32)])


def _twice(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(Layer(inputs, outputs), Layer(outputs, outputs))
