"""Choosing where a network runs."""

import torch

from dicom_io.errors import HilumError


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA where there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name not in ("cpu", "cuda"):
        raise HilumError(f"The device should be auto, cpu or cuda, not {name!r}.")
    if name == "cuda" and not torch.cuda.is_available():
        raise HilumError("The device is cuda, but this machine has none. Use auto or cpu.")
    if name == "cuda":  # or it would round float32 to TF32, and differ from the CPU
        torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
    return torch.device(name)
