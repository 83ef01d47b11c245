"""A model folder, saved and loaded."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from dicom_io.errors import HilumError
from pipelines.manifest import WEIGHTS_FILE, Manifest
from pipelines.runtime.unet import UNet


@dataclass(frozen=True, kw_only=True)
class Model:
    manifest: Manifest
    network: UNet
    device: torch.device
    weights_sha256: str

    @torch.inference_mode()
    def logits(self, image: Tensor) -> Tensor:
        """(1, D, H, W) to (classes, D, H, W)."""
        logits: Tensor = self.network(image[None].contiguous(memory_format=torch.channels_last_3d))
        return logits[0]


def build_network(manifest: Manifest, device: torch.device) -> UNet:
    if manifest.architecture != "unet":
        raise HilumError(f"The architecture should be unet, not {manifest.architecture!r}.")
    network = UNet(manifest.channels, len(manifest.labels) + 1)
    return network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def save_model(folder: Path, manifest: Manifest, weights: dict[str, Tensor]) -> None:
    # Half precision halves the file. The vectors, variances among them, need their range.
    compact = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in weights.items()
    }
    (folder / WEIGHTS_FILE).write_bytes(safetensors.torch.save(compact))
    manifest.write(folder)


def load_model(folder: Path, pipeline: str, device: torch.device) -> Model:
    manifest = Manifest.read(folder, pipeline)
    network = build_network(manifest, device)
    try:
        weights = (folder / WEIGHTS_FILE).read_bytes()
        network.load_state_dict(safetensors.torch.load(weights))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise HilumError(
            f"{folder / WEIGHTS_FILE} is missing, damaged or not what the manifest describes."
        ) from error
    network.fold_batch_norm()
    digest = hashlib.sha256(weights).hexdigest()
    return Model(manifest=manifest, network=network, device=device, weights_sha256=digest)
