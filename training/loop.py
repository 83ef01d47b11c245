"""The training loop. It checkpoints as it goes, and resumes where it stopped."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from dicom_io.errors import HilumError

CHECKPOINT_SECONDS = 60
WARM_UP_STEPS = 50
# Statistics from a batch of two are noisy. The last steps use the running ones, as inference does.
FROZEN_NORM_SHARE = 0.15


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float
    seed: int

    def rate_at(self, step: int) -> float:
        """A short warm-up, then a straight line down to zero."""
        return self.learning_rate * min((step + 1) / WARM_UP_STEPS, 1 - step / self.steps)


class Optimiser:
    """Muon for the convolution kernels, AdamW for the rest."""

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        self.kernels = [p for p in network.parameters() if p.ndim > 1]
        # Muon takes matrices only, so it gets views that share the kernels' memory.
        self.matrices = [_as_matrix(kernel.detach()) for kernel in self.kernels]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.Muon(
                self.matrices, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW([p for p in network.parameters() if p.ndim == 1], weight_decay=0),
        ]

    def step(self, rate: float) -> None:
        for kernel, matrix in zip(self.kernels, self.matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            json.dumps([number, index, key]): tensor
            for number, part in enumerate(self.parts)
            for index, state in part.state_dict()["state"].items()
            for key, tensor in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [part.state_dict() for part in self.parts]
        for name, tensor in tensors.items():
            number, index, key = json.loads(name)
            states[number]["state"].setdefault(index, {})[key] = tensor
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def fit(
    network: nn.Module,
    loss_on_a_batch: Callable[[np.random.Generator], Tensor],
    schedule: Schedule,
    checkpoint: Path,
) -> Iterator[tuple[int, float]]:
    """Train `network` in place, yielding the number of steps done and the last loss."""
    optimiser = Optimiser(network, schedule.weight_decay)
    first_step = _restore(checkpoint, network, optimiser) if checkpoint.exists() else 0
    saved_at = time.monotonic()
    for step in range(first_step, schedule.steps):
        network.train(step < schedule.steps * (1 - FROZEN_NORM_SHARE))
        # Seeding each step makes a resumed run the same as an unbroken one.
        rng = np.random.default_rng([schedule.seed, step])
        torch.manual_seed(rng.integers(2**32))
        loss = loss_on_a_batch(rng)
        if not loss.isfinite():
            raise HilumError(f"Training diverged at step {step + 1}. Try another seed.")
        network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step(schedule.rate_at(step))
        if time.monotonic() - saved_at > CHECKPOINT_SECONDS or step + 1 == schedule.steps:
            _save(checkpoint, network, optimiser, step + 1)
            saved_at = time.monotonic()
        yield step + 1, loss.item()


def in_mixed_precision(network: nn.Module, images: Tensor) -> Tensor:
    """On a CPU, bfloat16 gradients go wrong in a layer that is narrower than its kernel."""
    with torch.autocast(images.device.type, torch.bfloat16, enabled=_has_bfloat16(images.device)):
        return network(images.contiguous(memory_format=torch.channels_last_3d)).float()


def _as_matrix(kernel: Tensor) -> Tensor:
    """A channels-last kernel (out, in, D, H, W) as a view (out, D * H * W * in)."""
    return kernel.movedim(1, -1).view(len(kernel), -1)


def _has_bfloat16(device: torch.device) -> bool:
    """Without hardware support, bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _save(path: Path, network: nn.Module, optimiser: Optimiser, step: int) -> None:
    tensors = network.state_dict() | optimiser.state() | {"step": torch.tensor(step)}
    partial = path.with_suffix(".partial")
    safetensors.torch.save_file({k: v.contiguous() for k, v in tensors.items()}, partial)
    partial.replace(path)


def _restore(path: Path, network: nn.Module, optimiser: Optimiser) -> int:
    tensors = safetensors.torch.load_file(path)
    step = int(tensors.pop("step"))
    network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
    optimiser.restore(tensors)
    return step
