"""Which pipelines there are. A subpackage with a `pipeline` module is one."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dicom_io.acquisition import Acquisition
from dicom_io.errors import HilumError
from dicom_io.findings import Findings
from dicom_io.volume import Volume
from pipelines.manifest import Manifest

if TYPE_CHECKING:
    from torch import nn

    from pipelines.runtime.model import Model

ROOT = Path(__file__).parent


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    build_network: Callable[[Manifest], "nn.Module"]
    objection: Callable[[Acquisition], str | None]  # why a series is not for this pipeline
    analyse: Callable[[Volume, "Model[Any]"], Findings]  # raises Refusal
    write_phantom: Callable[[Path], list[Path]]  # a generated series, for the demo


def pipeline_names() -> list[str]:
    return sorted(module.parent.name for module in ROOT.glob("*/pipeline.py"))


def load_pipeline(name: str) -> Pipeline:
    if name not in pipeline_names():
        raise HilumError(f"The pipeline should be {' or '.join(pipeline_names())}, not {name!r}.")
    pipeline: Pipeline = import_module(f"pipelines.{name}.pipeline").PIPELINE
    return pipeline


def bundled_model(name: str) -> Path:
    return ROOT / name / "model"
