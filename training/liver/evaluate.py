"""`hilum evaluate liver`: Dice, measured on the SEG that a PACS would get."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dicom_io.errors import HilumError
from dicom_io.seg import read_seg
from dicom_io.synthetic import write_series
from dicom_io.volume import Array
from pipelines.liver.anatomy import NUMERALS
from pipelines.liver.sums import SUMS, error_text, summed
from pipelines.manifest import Manifest
from pipelines.outcome import Status
from pipelines.processor import Processor
from pipelines.progress import show_progress
from training.decathlon import Case, list_cases


@dataclass(frozen=True, kw_only=True)
class Score:
    case: str
    segment_dice: list[float]  # NaN for a segment that neither labelling has
    liver_dice: float
    refusal: str | None
    share_errors: dict[str, float]  # for each sum, in percentage points; empty if refused


def evaluate(data: Path, split: str, model: Path | None, device: str) -> list[Score]:
    cases = list_cases(data, split)
    processor = Processor("liver", model, device)
    scores = []
    with show_progress("Evaluating", len(cases)) as report:
        for case in cases:
            scores.append(_score(case, processor))
            report(len(scores), case.name)
    return scores


def dice(first: Array, second: Array) -> float:
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else float("nan")


def errors_of(scores: list[Score]) -> dict[str, dict[str, float]]:
    """Of each sum's share, over the scans that got a result."""
    given = [score.share_errors for score in scores if score.share_errors]
    points = {name: np.abs([errors[name] for errors in given]) for name in SUMS if given}
    return {
        name: {
            "mean_points": round(float(its.mean()), 1),
            "worst_points": round(float(its.max()), 1),
            "scans": len(its),
        }
        for name, its in points.items()
    }


def record_errors(scores: list[Score], model: Path) -> None:
    replace(Manifest.read(model), errors=errors_of(scores)).write(model)


def format_scores(scores: list[Score]) -> str:
    """A row for each case, and their mean. The background is never counted."""
    rows = np.array([[*s.segment_dice, np.nanmean(s.segment_dice), s.liver_dice] for s in scores])
    names = [score.case for score in scores]
    width = max(len(name) for name in [*names, "mean"])
    lines = ["case".ljust(width) + "".join(f"{h:>7}" for h in (*NUMERALS, "I-VIII", "liver"))]
    for name, row in zip([*names, "mean"], [*rows, np.nanmean(rows, axis=0)], strict=True):
        lines.append(name.ljust(width) + "".join(f"{value:7.3f}" for value in row))
    lines += [f"{SUMS[name].title}: {error_text(its)}" for name, its in errors_of(scores).items()]
    lines += [f"{s.case} was refused, and counts as 0. {s.refusal}" for s in scores if s.refusal]
    return "\n".join(lines)


def _score(case: Case, processor: Processor) -> Score:
    image, truth = case.read(len(NUMERALS))
    found = np.zeros_like(truth.voxels)
    with TemporaryDirectory() as folder:
        paths = write_series(image, Path(folder))
        outcome = processor.process(paths, Path(folder))
        if outcome.status is Status.DONE:
            stack, labels, _ = read_seg(outcome.files["seg"], paths)
            # The stack is in order of position, which may be the reverse of the file's.
            found[[frame.header.InstanceNumber - 1 for frame in stack.frames]] = labels.voxels
        elif outcome.status is not Status.REFUSED:
            raise HilumError(f"{case.name} could not be scored: {outcome.reason}")
    true_shares = _shares(truth.voxels)
    return Score(
        case=case.name,
        segment_dice=[dice(found == n, truth.voxels == n) for n in range(1, len(NUMERALS) + 1)],
        liver_dice=dice(found > 0, truth.voxels > 0),
        refusal=outcome.reason,
        share_errors={
            name: share - true_shares[name] for name, share in _shares(found).items() if true_shares
        },
    )


def _shares(labels: Array) -> dict[str, float]:
    counts = np.bincount(labels.ravel().astype(np.uint8), minlength=len(NUMERALS) + 1)[1:]
    if not counts.any():
        return {}
    return summed(dict(zip(NUMERALS, 100 * counts / counts.sum(), strict=True)))
