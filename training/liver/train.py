"""`hilum train liver`: a Decathlon folder to a model folder."""

from dataclasses import asdict
from pathlib import Path

from pipelines.manifest import CARD_FILE, Manifest
from pipelines.progress import show_progress
from pipelines.runtime.device import choose_device
from training.cache import prepare, write_cache
from training.decathlon import Case, list_cases
from training.liver.recipe import CACHE_FILE, FOCAL_GAMMA, train_network
from training.loop import Schedule
from training.resuming import unfinished


def train(data: Path, out: Path, manifest: Manifest, schedule: Schedule, device_name: str) -> None:
    """Run again with the same arguments, it resumes."""
    device = choose_device(device_name)
    cases = list_cases(data, "train")
    settings = {"cases": [case.name for case in cases]} | asdict(manifest) | asdict(schedule)
    with unfinished(out, settings, CACHE_FILE) as work:
        if not (work / CACHE_FILE).exists():
            examples = []
            with show_progress("Preparing", len(cases)) as report:
                for case in cases:
                    examples.append(
                        prepare(case.patient, *case.read(len(manifest.labels)), manifest)
                    )
                    report(len(examples), case.name)
            write_cache(work / CACHE_FILE, examples)
        with show_progress("Training", schedule.steps) as report:
            for step, loss in train_network(work, out, manifest, schedule, device):
                report(step, f"loss {loss:.3f}")
        (out / CARD_FILE).write_text(_card(manifest, schedule, cases))


def _card(manifest: Manifest, schedule: Schedule, cases: list[Case]) -> str:
    low, high = manifest.window
    return f"""# {manifest.name} {manifest.version}

Labels the Couinaud segments I to VIII in a CT. For research only.

- Data: {len(cases)} scans of {len({case.patient for case in cases})} patients.
- Input: {low:g} to {high:g} HU, at {manifest.spacing_mm:g} mm.
- Network: 3D U-Net with channels {manifest.channels}.
- Training: {schedule.steps} steps with seed {schedule.seed}; focal Dice (gamma {FOCAL_GAMMA:g})
  with cross-entropy.

Add the source and terms of the data here, and the figures that `hilum evaluate liver` gives.
"""
