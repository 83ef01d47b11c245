"""How the work on one series ended."""

import traceback
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from dicom_io.errors import NothingFound, Refusal, Unwanted
from dicom_io.findings import Merit

OWN_CODE = tuple(
    str(Path(__file__).parents[1] / name) for name in ("dicom_io", "node", "pipelines")
)


class Status(StrEnum):
    DONE = "done"  # results were written
    SKIPPED = "skipped"  # the series is not wanted, or a better one of its study was taken
    REFUSED = "refused"  # a result would not be trustworthy, so none was made
    FAILED = "failed"  # a fault of ours, or of the machine


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: Status
    reason: str | None = None
    model: str | None = None  # name and version
    weights_sha256: str = ""
    files: dict[str, Path] = field(default_factory=dict)  # by kind, in the order to send them
    summary: dict[str, Any] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    merit: Merit = field(default_factory=list)
    provisional: bool = False
    found_nothing: bool = False  # refused, since the images show nothing of the kind
    fingerprint: bytes = b""


def outcome_of(error: Exception) -> Outcome:
    if isinstance(error, Unwanted):
        return Outcome(status=Status.SKIPPED, reason=str(error))
    if isinstance(error, Refusal):
        nothing = isinstance(error, NothingFound)
        return Outcome(status=Status.REFUSED, reason=str(error), found_nothing=nothing)
    if isinstance(error, OSError):
        return Outcome(status=Status.FAILED, reason=str(error))
    # A library's message can quote a patient's details, so only its kind and place show.
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if frame.filename.startswith(OWN_CODE)][-1]
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    return Outcome(status=Status.FAILED, reason=f"{type(error).__name__} in {where}.")
