"""One study of `hilum run`: its results, and its entries in `results.json`."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from dicom_io.nifti import write_nifti
from dicom_io.overlay import write_overlay
from dicom_io.seg_reading import read_seg
from node.journal import Entries, Entry
from node.spool import name_for
from pipelines.offers import BETTER_TAKEN, Offer
from pipelines.outcome import Outcome, Status
from pipelines.processor import Processor


def run_study(
    series: Mapping[str, list[Path]],
    out: Path,
    processors: Sequence[Processor],
    extras: Collection[str],
) -> Entries:
    """A series belongs to the first pipeline that wants it."""
    entries: dict[str, Entry] = {}
    objections: dict[str, list[str]] = {uid: [] for uid in series}
    for processor in processors:
        offers = {
            uid: Offer(paths=paths, out=out / f"{processor.name}-{name_for(uid)[:12]}")
            for uid, paths in series.items()
            if uid not in entries
        }
        for offer in offers.values():
            # An earlier run's result must not outlive this run's refusal.
            shutil.rmtree(offer.out, ignore_errors=True)
        outcomes = processor.choose(list(offers.values()))
        for (uid, offer), outcome in zip(offers.items(), outcomes, strict=True):
            if outcome.status is Status.SKIPPED and outcome is not BETTER_TAKEN:
                objections[uid].append(outcome.reason or "")
                continue
            files = outcome.files and outcome.files | _write_extras(offer, outcome, extras)
            entries[uid] = {
                "pipeline": processor.name,
                "status": outcome.status,
                "reason": outcome.reason,
                "model": outcome.model,
                "files": {kind: str(path.relative_to(out)) for kind, path in files.items()},
                "stage_seconds": outcome.stage_seconds,
            } | outcome.summary
    return [
        {"series_instance_uid": uid}
        | entries.get(
            uid, {"pipeline": None, "status": Status.SKIPPED, "reason": " ".join(reasons)}
        )
        for uid, reasons in objections.items()
    ]


def _write_extras(offer: Offer, outcome: Outcome, extras: Collection[str]) -> dict[str, Path]:
    names = {"overlay": "overlay.png", "nifti": "labels.nii.gz"}
    files = {kind: offer.out / names[kind] for kind in extras}
    if "overlay" in files:
        write_overlay(offer.paths, outcome.files["seg"], outcome.files["sr"], files["overlay"])
    if "nifti" in files:
        stack, labels, _ = read_seg(outcome.files["seg"], offer.paths)
        # In the order of the slices' numbers, which for NIfTI input is the input's own.
        first, last = (stack.frames[end].number("InstanceNumber") or 0 for end in (0, -1))
        write_nifti(labels.reversed() if first > last else labels, files["nifti"])
    return files
