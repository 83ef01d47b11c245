"""How the work on one series ended."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from dicom_io.findings import Merit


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
    fingerprint: bytes = b""
