"""Training the liver network from a prepared cache. Needs torch, numpy, scipy and safetensors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from pipelines.liver.anatomy import NUMERALS
from pipelines.liver.network import build_network
from pipelines.manifest import Manifest
from pipelines.runtime.model import place, save_model
from training.cache import read_cache
from training.liver.patches import Patches
from training.loop import Schedule, fit, in_mixed_precision
from training.losses import segmentation_loss

CACHE_FILE = "prepared.npz"
CHECKPOINT_FILE = "checkpoint.safetensors"
FOCAL_GAMMA = 2.0


def liver_manifest(name: str, version: str, window: tuple[float, float]) -> Manifest:
    return Manifest(
        pipeline="liver",
        name=name,
        version=version,
        architecture="unet",
        channels=[32, 64, 96, 128],
        spacing_mm=3.0,
        window=list(window),
        labels=list(NUMERALS),
    )


def liver_schedule(steps: int, seed: int) -> Schedule:
    return Schedule(steps=steps, learning_rate=3e-3, weight_decay=0.1, seed=seed)


def train_network(
    work: Path, out: Path, manifest: Manifest, schedule: Schedule, device: torch.device
) -> Iterator[tuple[int, float]]:
    """Train on the cache in `work`, yielding as `fit` does, then save the model in `out`."""
    patches = Patches([example.to(device) for example in read_cache(work / CACHE_FILE)], manifest)
    torch.manual_seed(schedule.seed)
    network = place(build_network(manifest), device)

    def loss(rng: np.random.Generator) -> torch.Tensor:
        images, labels = patches(rng)
        return segmentation_loss(in_mixed_precision(network, images), labels, FOCAL_GAMMA)

    yield from fit(network, loss, schedule, work / CHECKPOINT_FILE)
    save_model(out, manifest, network.state_dict())
