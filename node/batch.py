"""`hilum run`: the node's work on a folder, with no network."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dicom_io.overlay import write_overlay
from node.spool import name_for
from pipelines.outcome import Status
from pipelines.processor import Processor
from pipelines.progress import show_progress

Entry = dict[str, Any]


def run_series(
    series: Mapping[str, list[Path]], out: Path, processors: Mapping[str, Processor], overlays: bool
) -> list[Entry]:
    """Returns what `results.json` holds: one entry for each series."""
    out.mkdir(parents=True, exist_ok=True)
    entries = []
    with show_progress("Series", len(series)) as report:
        for uid, paths in series.items():
            entries.append(_run_one(uid, paths, out, processors, overlays))
            report(len(entries), entries[-1]["status"])
    (out / "results.json").write_text(json.dumps(entries, indent=2) + "\n")
    return entries


def _run_one(
    uid: str, paths: list[Path], out: Path, processors: Mapping[str, Processor], overlays: bool
) -> Entry:
    """The first pipeline that takes the series has it."""
    objections = []
    for name, processor in processors.items():
        folder = out / f"{name}-{name_for(uid)[:12]}"
        # An earlier run's result must not outlive this run's refusal.
        shutil.rmtree(folder, ignore_errors=True)
        outcome = processor.process(paths, folder)
        if outcome.status is Status.SKIPPED:
            objections.append(outcome.reason or "")
            continue
        files = dict(outcome.files)
        if overlays and files:
            files["overlay"] = folder / "overlay.png"
            write_overlay(paths, files["seg"], files["sr"], files["overlay"])
        return {
            "series_instance_uid": uid,
            "pipeline": name,
            "status": outcome.status,
            "reason": outcome.reason,
            "model": outcome.model,
            "files": {kind: str(path.relative_to(out)) for kind, path in files.items()},
            "stage_seconds": outcome.stage_seconds,
        } | outcome.summary
    return {
        "series_instance_uid": uid,
        "pipeline": None,
        "status": Status.SKIPPED,
        "reason": " ".join(objections),
    }
